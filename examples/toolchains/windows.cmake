# 64-bit Windows. Debian's packages: gcc-mingw-w64-x86-64-posix wine wine64
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc)
set(CMAKE_EXE_LINKER_FLAGS_INIT -static) # so that a program needs no DLL for pthreads
set(CMAKE_CROSSCOMPILING_EMULATOR wine)
