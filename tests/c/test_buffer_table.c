/* A table is filled only from a whole call, and then finds each kind of buffer. */
#include "NAME_buffer_table.h"
#include "check.h"

static char workspace[512] __attribute__((aligned(64)));
static const unsigned char constants[128], weights[128], is_empty[] = {0, 1, 0};

int main(void) {
  const aotxla_buffer_plan plan = {3, is_empty, 128, 192, constants}, no_leaves = {0, is_empty, 0, 0, NULL};
  float x = 0, y = 0;
  void *const leaves[] = {&x, NULL, &y}, *const lacking[] = {&x, &x, NULL};
  aotxla_buffer_table buffers;
  CHECK(!aotxla_fill_buffer_table(&buffers, &plan, leaves, NULL, weights));
  CHECK(!aotxla_fill_buffer_table(&buffers, &plan, leaves, workspace + 32, weights));
  CHECK(!aotxla_fill_buffer_table(&buffers, &plan, lacking, workspace, weights));
  CHECK(!aotxla_fill_buffer_table(&buffers, &plan, NULL, workspace, weights));
  CHECK(aotxla_fill_buffer_table(&buffers, &no_leaves, NULL, workspace, NULL));

  CHECK(aotxla_fill_buffer_table(&buffers, &plan, leaves, workspace, weights));
  CHECK(aotxla_argument(&buffers, 0) == &x && aotxla_result(&buffers, 2) == &y);
  CHECK(aotxla_temporary(&buffers, 64) == workspace + 64);
  CHECK(aotxla_scratch(&buffers, 0) == workspace + 128 && aotxla_scratch(&buffers, 1) == workspace + 320);
  CHECK(aotxla_constant(&buffers, 64) == constants + 64 && aotxla_weight(&buffers, 64) == weights + 64);
  return 0;
}
