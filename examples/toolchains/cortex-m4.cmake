# An STM32F405: a Cortex-M4 with no operating system. Programs print and exit through semihosting.
# Debian's packages: gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard -ffunction-sections -fdata-sections")

set(board "${CMAKE_CURRENT_LIST_DIR}/stm32f405")
set(CMAKE_EXE_LINKER_FLAGS_INIT
    "--specs=rdimon.specs -nostartfiles -Wl,--gc-sections -T \"${board}/memory.ld\" \"${board}/startup.c\"")
set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-system-arm -machine netduinoplus2 -nodefaults -display none -semihosting -kernel)
