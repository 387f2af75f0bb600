/* What Python calls in a model's library: NAME_run_table has the type run_table_t, and so on. */
typedef int run_table_t(const aotxla_run_options *options, void *workspace, void *const *leaves);
typedef size_t workspace_bytes_t(int workers);
typedef const char *status_message_t(int status);
typedef void *pool_create_t(int workers);
typedef void pool_destroy_t(void *pool);
typedef void pool_parallel_for_t(void *pool, int count, void (*task)(void *arg, int worker), void *arg);
