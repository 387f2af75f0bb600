/* What Python calls in the library of a model called NAME. cffi reads this after the runtime's types. */
int NAME_run_table(const aotxla_run_options *options, void *workspace, void *const *leaves);
size_t NAME_workspace_bytes(int workers);
const char *NAME_status_message(int status);
void *NAME_pool_create(int workers);
void NAME_pool_destroy(void *pool);
void NAME_pool_parallel_for(void *pool, int count, void (*task)(void *arg, int worker), void *arg);
