# This machine's gcc or clang, held to C99 with no extension. Use it with TARGET plain, PORTABLE and NO_THREADS.
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_INIT "-pedantic-errors -DAOTXLA_PLAIN_C")
