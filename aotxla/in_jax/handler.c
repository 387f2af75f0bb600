/* The custom call of aotxla.jit: finds a program by its number, and runs it on XLA's buffers. */
#include <stdatomic.h>
#include <stdlib.h>

#include "NAME_types.h"
#include "c_api.h"

enum { BUCKETS = 256, WORKSPACE_ALIGNMENT = 64 };
enum { CALLBACKS, PROGRAM }; /* the call's attributes, which XLA sorts by name */

typedef int run_table_t(const aotxla_run_options *options, void *workspace, void *const *leaves);
typedef const char *status_message_t(int status);

typedef struct program {
  uint64_t number;
  run_table_t *run_table;
  status_message_t *status_message;
  const aotxla_run_options *options;
  int64_t stack_bytes; /* of the workspace, or negative if that is the call's last result */
  _Atomic uint64_t runs;
  struct program *next;
} program;

typedef struct {
  const XLA_FFI_CallFrame *frame;
  XLA_FFI_Error *error; /* of a Python callback */
} call;

static program *_Atomic programs[BUCKETS]; /* lists that only grow, so that a run needs no lock */
static _Thread_local call *current;

void (*aotxla_xla_python)(uint64_t callbacks, int index, void *const *arrays);

static uint64_t attribute(const XLA_FFI_CallFrame *frame, int which) {
  const XLA_FFI_Scalar *scalar = frame->attrs.attrs[which];
  return *(const uint64_t *)scalar->value;
}

static XLA_FFI_Error *new_error(const XLA_FFI_CallFrame *frame, const char *message) {
  XLA_FFI_Error_Create_Args args = {
      .struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE, .message = message, .errc = XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&args);
}

/* XLA first calls a handler with no program, to ask for its version. */
static int answer_question(const XLA_FFI_CallFrame *frame) {
  if (frame->extension_start == NULL || frame->extension_start->type != XLA_FFI_Extension_Metadata) return 0;
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  metadata->api_version = (XLA_FFI_Api_Version){
      XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
  metadata->traits = 0;
  metadata->state_type_id.type_id = 0;
  return 1;
}

static void **append_arrays(void **leaves, void *const *buffers, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const XLA_FFI_Buffer *buffer = buffers[i];
    if (buffer->dtype != XLA_FFI_DataType_TOKEN) *leaves++ = buffer->data;
  }
  return leaves;
}

XLA_FFI_Error *aotxla_xla_handler(XLA_FFI_CallFrame *frame) {
  if (answer_question(frame)) return NULL;
  const uint64_t number = attribute(frame, PROGRAM);
  program *found = programs[number % BUCKETS];
  while (found != NULL && found->number != number) found = found->next;
  if (found == NULL) return new_error(frame, "this aotxla.jit function was lowered by another process");

  void *leaves[frame->args.size + frame->rets.size + 1];
  void **results = append_arrays(leaves, frame->args.args, frame->args.size);
  void **end = append_arrays(results, frame->rets.rets, frame->rets.size);
  char on_stack[found->stack_bytes + WORKSPACE_ALIGNMENT];
  char *workspace = found->stack_bytes < 0 ? end[-1] : on_stack;
  workspace += -(uintptr_t)workspace % WORKSPACE_ALIGNMENT;

  aotxla_run_options options = *found->options;
  aotxla_rng_state rng = {options.rng->key, 0, found->runs++}; /* a stream for each run */
  options.rng = &rng;

  call this = {frame, NULL}, *outer = current; /* a callback may run another program */
  current = &this;
  const int status = found->run_table(&options, workspace, leaves);
  current = outer;
  if (this.error != NULL || status == AOTXLA_OK) return this.error;
  return new_error(frame, found->status_message(status));
}

/* One thread at a time. Returns 0 if there is no memory. */
int aotxla_xla_add(uint64_t number, run_table_t *run_table, status_message_t *status_message,
                   const aotxla_run_options *options, int64_t stack_bytes) {
  program *added = malloc(sizeof *added);
  if (added == NULL) return 0;
  *added = (program){number, run_table, status_message, options, stack_bytes, 0, programs[number % BUCKETS]};
  programs[number % BUCKETS] = added;
  return 1;
}

/* For a model, which makes its custom calls on the thread that runs it. Returns 0 for success. */
int aotxla_xla_call_python(int index, void *const *arrays) {
  aotxla_xla_python(attribute(current->frame, CALLBACKS), index, arrays);
  return current->error != NULL;
}

/* For Python, during that call. */
void aotxla_xla_fail(const char *message) { current->error = new_error(current->frame, message); }
