/* The usual calls of any model, without running Python: check the leaves, allocate the results, take a
   workspace and run without the GIL. It asks the `Caller` of caller.py to convert a leaf that is not ready,
   and hands it any call that is wrong or unusual, so that each rule and message is written once. */
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <float.h>
#include <math.h>
#include <numpy/arrayobject.h>

#include "NAME_types.h"
#include "storage.h"
#include "trees.h"

enum { MAX_RANK = 64 /* as in hlo/limits.py */, STACK_LEAVES = 32, MAX_KEYWORDS = 256 };

typedef int run_table(const aotxla_run_options *options, void *workspace, void *const *leaves);

typedef struct {
  PyArray_Descr *dtype;
  int rank;
  npy_intp dims[MAX_RANK];
  size_t bytes;
  PyObject *converter; /* its `Leaf` */
} leaf;

typedef struct workspace {
  struct workspace *next; /* only while it is idle */
} workspace;

typedef struct {
  PyObject *bound; /* the arguments of `bind`, which keep alive all that is pointed to below */
  PyObject *caller, *aliases, *argument_tree, *positions, *result_tree;
  int takes_out;
  run_table *run;
  const aotxla_run_options *options;
  size_t workspace_bytes;
  workspace *idle;
  Py_ssize_t arguments, count; /* of the arguments' leaves, and of all */
  leaf leaves[];
} model;

typedef union {
  npy_bool pred;
  int32_t s32;
  int64_t s64;
  float f32;
  double f64;
  npy_cdouble widest;
} scalar;

typedef struct {
  uintptr_t start, limit;
  int is_result;
} span;

/* One call's state, with an item for each leaf. */
typedef struct {
  PyObject **values; /* owned up to `end` */
  PyObject **end;
  void **pointers;
  scalar *scalars;
  span *spans;
} frame;

/* Leaves */

static int is_ready(const leaf *wanted, PyObject *value, int flags) {
  PyArrayObject *array = (PyArrayObject *)value;
  if (!PyArray_CheckExact(value) || PyArray_TYPE(array) != wanted->dtype->type_num) return 0;
  if (!PyArray_CHKFLAGS(array, flags) || PyArray_ISBYTESWAPPED(array)) return 0;
  if (PyArray_NDIM(array) != wanted->rank) return 0;
  for (int d = 0; d < wanted->rank; d++) {
    if (PyArray_DIM(array, d) != wanted->dims[d]) return 0;
  }
  return 1;
}

static int store_float(int type, double number, scalar *to) {
  if (type == NPY_FLOAT64) {
    to->f64 = number;
    return 1;
  }
  if (type != NPY_FLOAT32 || fabs(number) > FLT_MAX) return 0;
  to->f32 = (float)number;
  return 1;
}

/* Spares the commonest numbers an array. Returns whether it could. */
static int store_scalar(const leaf *wanted, PyObject *value, scalar *to) {
  const int type = wanted->dtype->type_num;
  if (wanted->rank != 0) return 0;
  if (PyFloat_Check(value)) return store_float(type, PyFloat_AS_DOUBLE(value), to);
  if (PyBool_Check(value) && type == NPY_BOOL) {
    to->pred = value == Py_True;
    return 1;
  }
  if (Py_TYPE(value) == wanted->dtype->typeobj && PyTypeNum_ISNUMBER(type)) {
    PyArray_ScalarAsCtype(value, to);
    return 1;
  }
  if (!PyLong_CheckExact(value)) return 0;
  int overflow;
  const long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow || number < INT32_MIN || number > INT32_MAX) return 0;
  if (type == NPY_INT32) {
    to->s32 = (int32_t)number;
  } else if (type == NPY_INT64) {
    to->s64 = number;
  } else {
    return store_float(type, (double)number, to);
  }
  return 1;
}

/* Sees a JAX array, or any other buffer, as a NumPy array if that needs no conversion. */
static PyObject *convert(const leaf *wanted, PyObject *value) {
  if (!PyArray_Check(value) && PyObject_CheckBuffer(value)) {
    PyObject *view = PyArray_FromAny(value, NULL, 0, 0, 0, NULL);
    if (view != NULL && is_ready(wanted, view, NPY_ARRAY_CARRAY_RO)) return view;
    Py_XDECREF(view);
    PyErr_Clear();
  }
  return PyObject_CallMethod(wanted->converter, "convert", "(O)", value);
}

static int prepare_arguments(const model *m, frame *f) {
  for (Py_ssize_t i = 0; i < m->arguments; i++) {
    if (!is_ready(&m->leaves[i], f->values[i], NPY_ARRAY_CARRAY_RO)) {
      f->pointers[i] = &f->scalars[i];
      if (store_scalar(&m->leaves[i], f->values[i], &f->scalars[i])) continue;
      PyObject *array = convert(&m->leaves[i], f->values[i]);
      if (array == NULL) return 0;
      Py_SETREF(f->values[i], array);
    }
    f->pointers[i] = PyArray_DATA((PyArrayObject *)f->values[i]);
  }
  return 1;
}

static int allocate_results(const model *m, frame *f) {
  for (Py_ssize_t i = m->arguments; i < m->count; i++) {
    const leaf *result = &m->leaves[i];
    PyObject *array = new_array(result->dtype, result->rank, result->dims, result->bytes);
    if (array == NULL) return 0;
    *f->end++ = array;
    f->pointers[i] = PyArray_DATA((PyArrayObject *)array);
  }
  return 1;
}

/* Shell's sort: for a few spans, qsort alone would take longer than the rest of a call. */
static void sort_spans(span *spans, Py_ssize_t count) {
  for (Py_ssize_t gap = count; gap > 1;) {
    gap = gap < 12 ? 1 : gap * 4 / 9;
    for (Py_ssize_t i = gap, j; i < count; i++) {
      const span moved = spans[i];
      for (j = i; j >= gap && spans[j - gap].start > moved.start; j -= gap) spans[j] = spans[j - gap];
      spans[j] = moved;
    }
  }
}

/* Whether the arrays of `out=` are right, and overlap nothing but the arguments that are donated to them. */
static int accept_results(const model *m, frame *f) {
  for (Py_ssize_t i = 0; i < m->count; i++) {
    const int is_result = i >= m->arguments;
    if (is_result) {
      if (!is_ready(&m->leaves[i], f->values[i], NPY_ARRAY_CARRAY)) return 0;
      f->pointers[i] = PyArray_DATA((PyArrayObject *)f->values[i]);
      PyObject *number = PyTuple_GET_ITEM(m->aliases, i - m->arguments);
      span *donor = number == Py_None ? NULL : &f->spans[PyLong_AsSsize_t(number)];
      if (donor && donor->start == (uintptr_t)f->pointers[i]) donor->limit = donor->start; /* this covers it */
    }
    f->spans[i] = (span){(uintptr_t)f->pointers[i], (uintptr_t)f->pointers[i] + m->leaves[i].bytes, is_result};
  }
  sort_spans(f->spans, m->count);
  uintptr_t furthest = 0, furthest_result = 0; /* as in `_overlap` of checked.py */
  for (const span *s = f->spans; s < f->spans + m->count; s++) {
    if (s->start == s->limit) continue;
    if (s->start < (s->is_result ? furthest : furthest_result)) return 0;
    if (s->limit > furthest) furthest = s->limit;
    if (s->is_result) furthest_result = furthest;
  }
  return 1;
}

/* Runs */

static int run(model *m, const frame *f) {
  aotxla_run_options options = *m->options;
  LOCK();
  workspace *space = m->idle;
  if (space != NULL) m->idle = space->next;
  aotxla_rng_state rng = *options.rng; /* a stream of its own, as in `Caller._run` */
  options.rng->counter_high++;
  UNLOCK();
  options.rng = &rng;
  if (space == NULL && (space = allocate(m->workspace_bytes)) == NULL) return 0;

  PyThreadState *thread = PyEval_SaveThread();
  const int status = m->run(&options, space, f->pointers);
  PyEval_RestoreThread(thread);

  LOCK();
  space->next = m->idle;
  m->idle = space;
  UNLOCK();
  if (status == AOTXLA_OK) return 1;
  PyObject *error = PyObject_CallMethod(m->caller, "failure", "i", status);
  if (error != NULL) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  return 0;
}

/* Calls */

typedef struct {
  PyObject *const *values; /* the positional arguments, then the keywords' */
  Py_ssize_t positional;
  PyObject *keywords; /* their names, or NULL */
  int is_flat;
} request;

static PyObject *out_keyword;

static PyObject *keyword(const request *r, PyObject *name) {
  for (Py_ssize_t i = 0; r->keywords != NULL && i < PyTuple_GET_SIZE(r->keywords); i++) {
    PyObject *given = PyTuple_GET_ITEM(r->keywords, i);
    if (given == name || PyUnicode_Compare(given, name) == 0) return r->values[r->positional + i];
  }
  return NULL;
}

static int gather_flat(const model *m, const request *r, Py_ssize_t given, PyObject *out, frame *f) {
  if (given != m->arguments || r->positional != given) return 0;
  for (Py_ssize_t i = 0; i < given; i++) *f->end++ = Py_NewRef(r->values[i]);
  if (out == NULL) return 1;
  const Py_ssize_t results = m->count - m->arguments;
  if (!(PyList_Check(out) || PyTuple_Check(out)) || PySequence_Fast_GET_SIZE(out) != results) return 0;
  for (Py_ssize_t i = 0; i < results; i++) *f->end++ = Py_NewRef(PySequence_Fast_GET_ITEM(out, i));
  return 1;
}

static int gather_trees(const model *m, const request *r, Py_ssize_t given, PyObject *out, frame *f) {
  PyObject *trees = CHILDREN(m->argument_tree), *names = KEYS(m->argument_tree);
  if (given != PyTuple_GET_SIZE(trees)) return 0;
  if (given - r->positional > MAX_KEYWORDS) return 0; /* Python's dict then beats a search for each */
  for (Py_ssize_t i = 0; i < given; i++) {
    const Py_ssize_t position = PyLong_AsSsize_t(PyTuple_GET_ITEM(m->positions, i));
    PyObject *value = position < r->positional ? r->values[position] : keyword(r, PyTuple_GET_ITEM(names, i));
    if (value == NULL || !flatten(PyTuple_GET_ITEM(trees, i), value, &f->end)) return 0;
  }
  return out == NULL || flatten(m->result_tree, out, &f->end);
}

static PyObject *results_of(const model *m, const request *r, const frame *f) {
  PyObject **next = f->values + m->arguments;
  if (!r->is_flat) return unflatten(m->result_tree, &next);
  PyObject *list = PyList_New(m->count - m->arguments);
  for (Py_ssize_t i = 0; list != NULL && next + i < f->end; i++) PyList_SET_ITEM(list, i, Py_NewRef(next[i]));
  return list;
}

static PyObject *hand_to_python(const model *m, const request *r) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL; /* an interrupt */
  PyErr_Clear();
  PyObject *method = PyObject_GetAttrString(m->caller, r->is_flat ? "call_flat" : "call");
  PyObject *result =
      method ? PyObject_Vectorcall(method, r->values, (size_t)r->positional, r->keywords) : NULL;
  Py_XDECREF(method);
  return result;
}

static PyObject *call_in_frame(model *m, const request *r, frame *f) {
  PyObject *out = r->is_flat || m->takes_out ? keyword(r, out_keyword) : NULL;
  const Py_ssize_t given = r->positional + (r->keywords ? PyTuple_GET_SIZE(r->keywords) : 0) - (out != NULL);
  if (out == Py_None) out = NULL;
  if (!(r->is_flat ? gather_flat : gather_trees)(m, r, given, out, f)) return hand_to_python(m, r);
  if (!prepare_arguments(m, f)) return NULL;
  if (out != NULL && !accept_results(m, f)) return hand_to_python(m, r);
  if (out == NULL && !allocate_results(m, f)) return NULL;
  return run(m, f) ? results_of(m, r, f) : NULL;
}

static PyObject *serve(PyObject *capsule, const request *r) {
  model *m = PyCapsule_GetPointer(capsule, NULL);
  PyObject *values[STACK_LEAVES];
  void *pointers[STACK_LEAVES];
  scalar scalars[STACK_LEAVES];
  span spans[STACK_LEAVES];
  frame f = {values, values, pointers, scalars, spans};
  if (m->count > STACK_LEAVES) {
    const size_t item = sizeof *scalars + sizeof *pointers + sizeof *values + sizeof *spans;
    f.scalars = PyMem_Malloc((size_t)m->count * item);
    if (f.scalars == NULL) return PyErr_NoMemory();
    f.pointers = (void **)(f.scalars + m->count);
    f.values = f.end = (PyObject **)(f.pointers + m->count);
    f.spans = (span *)(f.values + m->count);
  }
  PyObject *result = call_in_frame(m, r, &f);
  for (PyObject **value = f.values; value < f.end; value++) Py_DECREF(*value);
  if (f.scalars != scalars) PyMem_Free(f.scalars);
  return result;
}

static PyObject *call(PyObject *capsule, PyObject *const *values, Py_ssize_t count, PyObject *keywords) {
  return serve(capsule, &(request){values, count, keywords, .is_flat = 0});
}

static PyObject *call_flat(PyObject *capsule, PyObject *const *values, Py_ssize_t count, PyObject *keywords) {
  return serve(capsule, &(request){values, count, keywords, .is_flat = 1});
}

/* Binding */

static PyMethodDef entry_points[] = {
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"call_flat", (PyCFunction)(void (*)(void))call_flat, METH_FASTCALL | METH_KEYWORDS, NULL},
};

static Py_ssize_t live_models;

static void unbind(PyObject *capsule) {
  model *m = PyCapsule_GetPointer(capsule, NULL);
  while (m->idle != NULL) {
    workspace *space = m->idle;
    m->idle = space->next;
    free(space);
  }
  Py_DECREF(m->bound);
  PyMem_Free(m);
  LOCK();
  if (--live_models == 0) free_spares();
  UNLOCK();
}

static int read_leaf(PyObject *described, leaf *to) {
  PyObject *dims = PyTuple_GET_ITEM(described, 2);
  to->converter = described;
  to->dtype = (PyArray_Descr *)PyTuple_GET_ITEM(described, 1);
  to->rank = PyArray_IntpFromSequence(dims, to->dims, MAX_RANK);
  if (to->rank < 0) return 0;
  to->bytes = (size_t)(PyArray_MultiplyList(to->dims, to->rank) * PyDataType_ELSIZE(to->dtype));
  return 1;
}

/* Returns the pair of `entry_points` for one model. fast_path.py has the arguments. */
static PyObject *bind(PyObject *unused, PyObject *bound) {
  model head = {.bound = bound};
  unsigned long long run_address, options_address;
  Py_ssize_t workspace_bytes;
  PyObject *leaves;
  (void)unused;
  if (!PyArg_ParseTuple(bound, "OKKnOnOOOOp", &head.caller, &run_address, &options_address, &workspace_bytes,
                        &leaves, &head.arguments, &head.aliases, &head.argument_tree, &head.positions,
                        &head.result_tree, &head.takes_out)) {
    return NULL;
  }
  head.run = (run_table *)(uintptr_t)run_address;
  head.options = (const aotxla_run_options *)(uintptr_t)options_address;
  head.workspace_bytes = (size_t)workspace_bytes;
  head.count = PyTuple_GET_SIZE(leaves);

  model *m = PyMem_Malloc(sizeof(model) + (size_t)head.count * sizeof(leaf));
  if (m == NULL) return PyErr_NoMemory();
  *m = head;
  Py_ssize_t read = 0;
  while (read < m->count && read_leaf(PyTuple_GET_ITEM(leaves, read), &m->leaves[read])) read++;
  PyObject *capsule = read == m->count ? PyCapsule_New(m, NULL, unbind) : NULL;
  if (capsule == NULL) {
    PyMem_Free(m);
    return NULL;
  }
  Py_INCREF(bound);
  LOCK();
  live_models++;
  UNLOCK();
  PyObject *functions = Py_BuildValue("NN", PyCFunction_New(&entry_points[0], capsule),
                                      PyCFunction_New(&entry_points[1], capsule));
  Py_DECREF(capsule);
  return functions;
}

/* The one function that cffi wraps. It puts `bind` in the dictionary at that address. */
static void aotxla_export(uintptr_t dictionary) {
  static PyMethodDef definition = {"bind", bind, METH_VARARGS, NULL};
  const PyGILState_STATE state = PyGILState_Ensure();
  flatten_method = PyUnicode_InternFromString("flatten_up_to");
  unflatten_method = PyUnicode_InternFromString("unflatten");
  fields_attribute = PyUnicode_InternFromString("_fields");
  out_keyword = PyUnicode_InternFromString("out");
  PyObject *function = _import_array() == 0 ? PyCFunction_New(&definition, NULL) : NULL;
  if (function == NULL || PyDict_SetItemString((PyObject *)dictionary, "bind", function) < 0) {
    PyErr_WriteUnraisable(NULL);
  }
  Py_XDECREF(function);
  PyGILState_Release(state);
}
