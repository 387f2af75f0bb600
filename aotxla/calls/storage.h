/* Fresh result arrays. Large ones are aligned to a cache line, and reuse the storage of results that have
   been dropped: malloc would hand it back to the system, and every call would fault each of its pages in
   again. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
  CACHE_LINE = 64,
  HUGE_PAGE = 2 << 20,
  LARGE_BYTES = 4096,
  MAX_SPARE_BLOCKS = 256,
  MAX_SPARE_BYTES = 256 << 20
};

/* Guards what calls share, where the GIL does not. No Python runs while it is held. */
#ifdef Py_GIL_DISABLED
static PyMutex mutex;
#define LOCK() PyMutex_Lock(&mutex)
#define UNLOCK() PyMutex_Unlock(&mutex)
#else
#define LOCK() (void)0
#define UNLOCK() (void)0
#endif

typedef struct {
  void *data;
  size_t bytes;
} block;

static block spare[MAX_SPARE_BLOCKS]; /* oldest first */
static int spare_count;
static size_t spare_bytes;

static void *allocate(size_t bytes) {
  const int is_huge = bytes >= 2 * HUGE_PAGE;
  void *data;
  if (posix_memalign(&data, is_huge ? HUGE_PAGE : CACHE_LINE, bytes) != 0) {
    return PyErr_Format(PyExc_MemoryError, "cannot allocate %zu bytes for a result or a workspace", bytes);
  }
#ifdef MADV_HUGEPAGE
  if (is_huge) madvise(data, bytes, MADV_HUGEPAGE); /* as NumPy does */
#endif
  return data;
}

static void *take_spare(int index) {
  const block taken = spare[index];
  spare_count--;
  spare_bytes -= taken.bytes;
  memmove(&spare[index], &spare[index + 1], (size_t)(spare_count - index) * sizeof(block));
  return taken.data;
}

static void free_spares(void) {
  while (spare_count > 0) free(take_spare(spare_count - 1));
}

static void *obtain(size_t bytes) {
  void *data = NULL;
  LOCK();
  for (int i = spare_count - 1; i >= 0 && data == NULL; i--) {
    if (spare[i].bytes == bytes) data = take_spare(i);
  }
  UNLOCK();
  return data ? data : allocate(bytes);
}

/* The destructor of the capsule that is a large result's base. Its context is the size. */
static void recycle(PyObject *owner) {
  const block dropped = {PyCapsule_GetPointer(owner, NULL), (size_t)PyCapsule_GetContext(owner)};
  if (dropped.bytes > MAX_SPARE_BYTES) {
    free(dropped.data);
    return;
  }
  LOCK();
  while (spare_count == MAX_SPARE_BLOCKS || spare_bytes + dropped.bytes > MAX_SPARE_BYTES)
    free(take_spare(0));
  spare[spare_count++] = dropped;
  spare_bytes += dropped.bytes;
  UNLOCK();
}

static PyObject *new_array(PyArray_Descr *dtype, int rank, const npy_intp *dims, size_t bytes) {
  if (bytes < LARGE_BYTES) {
    Py_INCREF(dtype);
    return PyArray_NewFromDescr(&PyArray_Type, dtype, rank, dims, NULL, NULL, 0, NULL);
  }
  void *data = obtain(bytes);
  PyObject *owner = data ? PyCapsule_New(data, NULL, recycle) : NULL;
  if (owner == NULL) {
    free(data);
    return NULL;
  }
  PyCapsule_SetContext(owner, (void *)bytes);
  Py_INCREF(dtype);
  PyObject *array =
      PyArray_NewFromDescr(&PyArray_Type, dtype, rank, dims, NULL, data, NPY_ARRAY_CARRAY, NULL);
  if (array == NULL) {
    Py_DECREF(owner);
  } else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0) {
    Py_CLEAR(array);
  }
  return array;
}
