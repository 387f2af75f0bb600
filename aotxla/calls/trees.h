/* Flattening and unflattening by a `Tree` of signature.py. */

enum { ARRAY, STATIC, TUPLE, LIST, DICT, NAMED_TUPLE, CUSTOM };

#define KIND(tree) PyLong_AsLong(PyTuple_GET_ITEM(tree, 0))
#define CHILDREN(tree) PyTuple_GET_ITEM(tree, 1)
#define KEYS(tree) PyTuple_GET_ITEM(tree, 2)
#define DETAIL(tree) PyTuple_GET_ITEM(tree, 3)

static PyObject *flatten_method, *unflatten_method; /* the names of a JAX tree definition's methods */
static PyObject *fields_attribute;

static int flatten(PyObject *tree, PyObject *value, PyObject ***next);

static int flatten_sequence(PyObject *children, PyObject *items, PyObject ***next) {
  const Py_ssize_t count = PyTuple_GET_SIZE(children);
  if (!PyTuple_Check(items) && !PyList_Check(items)) return 0;
  for (Py_ssize_t i = 0; i < count && PySequence_Fast_GET_SIZE(items) == count; i++) {
    if (!flatten(PyTuple_GET_ITEM(children, i), PySequence_Fast_GET_ITEM(items, i), next)) return 0;
  }
  return PySequence_Fast_GET_SIZE(items) == count;
}

static int flatten_dict(PyObject *tree, PyObject *items, PyObject ***next) {
  const Py_ssize_t count = PyTuple_GET_SIZE(KEYS(tree));
  if (!PyDict_Check(items) || PyDict_GET_SIZE(items) != count) return 0;
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject *item = PyDict_GetItemWithError(items, PyTuple_GET_ITEM(KEYS(tree), i));
    if (item == NULL || !flatten(PyTuple_GET_ITEM(CHILDREN(tree), i), item, next)) return 0;
  }
  return 1;
}

static int flatten_custom(PyObject *tree, PyObject *value, PyObject ***next) {
  PyObject *items = PyObject_CallMethodOneArg(DETAIL(tree), flatten_method, value);
  const int matches = items != NULL && flatten_sequence(CHILDREN(tree), items, next);
  Py_XDECREF(items);
  return matches;
}

/* A named tuple is read by position only if it has the example's fields, in their order. */
static int is_in_order(PyObject *tree, PyObject *value) {
  if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) return 1;
  if ((PyObject *)Py_TYPE(value) == DETAIL(tree) || PyTuple_GET_SIZE(KEYS(tree)) == 0) return 1;
  if (!PyUnicode_Check(PyTuple_GET_ITEM(KEYS(tree), 0))) return 1;
  PyObject *fields = PyObject_GetAttr(value, fields_attribute);
  const int matches = fields != NULL && PyObject_RichCompareBool(fields, KEYS(tree), Py_EQ) == 1;
  Py_XDECREF(fields);
  return matches;
}

/* Stores a new reference to each leaf at `*next`, which it advances. Returns whether the value matches. */
static int flatten(PyObject *tree, PyObject *value, PyObject ***next) {
  switch (KIND(tree)) {
    case ARRAY:
      *(*next)++ = Py_NewRef(value);
      return 1;
    case STATIC:
      return Py_TYPE(value) == Py_TYPE(DETAIL(tree)) &&
             PyObject_RichCompareBool(value, DETAIL(tree), Py_EQ) == 1;
    case DICT:
      return flatten_dict(tree, value, next);
    case CUSTOM:
      return flatten_custom(tree, value, next);
    default:
      return is_in_order(tree, value) && flatten_sequence(CHILDREN(tree), value, next);
  }
}

static PyObject *dict_of(PyObject *keys, PyObject *items) {
  PyObject *dict = PyDict_New();
  for (Py_ssize_t i = 0; dict != NULL && i < PyTuple_GET_SIZE(keys); i++) {
    if (PyDict_SetItem(dict, PyTuple_GET_ITEM(keys, i), PyTuple_GET_ITEM(items, i)) < 0) Py_CLEAR(dict);
  }
  return dict;
}

static PyObject *container_of(PyObject *tree, PyObject *items) {
  switch (KIND(tree)) {
    case LIST:
      return PySequence_List(items);
    case DICT:
      return dict_of(KEYS(tree), items);
    case NAMED_TUPLE: { /* tuple.__new__(cls, items), as `_make` does */
      PyObject *arguments = PyTuple_Pack(1, items);
      PyObject *made = arguments ? PyTuple_Type.tp_new((PyTypeObject *)DETAIL(tree), arguments, NULL) : NULL;
      Py_XDECREF(arguments);
      return made;
    }
    case CUSTOM:
      return PyObject_CallMethodOneArg(DETAIL(tree), unflatten_method, items);
    default:
      return Py_NewRef(items);
  }
}

/* Takes leaves from `*next`, which it advances. */
static PyObject *unflatten(PyObject *tree, PyObject ***next) {
  const long kind = KIND(tree);
  if (kind == ARRAY) return Py_NewRef(*(*next)++);
  if (kind == STATIC) return Py_NewRef(DETAIL(tree));
  const Py_ssize_t count = PyTuple_GET_SIZE(CHILDREN(tree));
  PyObject *items = PyTuple_New(count);
  for (Py_ssize_t i = 0; items != NULL && i < count; i++) {
    PyObject *item = unflatten(PyTuple_GET_ITEM(CHILDREN(tree), i), next);
    PyTuple_SET_ITEM(items, i, item);
    if (item == NULL) Py_CLEAR(items);
  }
  PyObject *value = items ? container_of(tree, items) : NULL;
  Py_XDECREF(items);
  return value;
}
