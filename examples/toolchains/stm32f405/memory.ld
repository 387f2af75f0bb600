/* Code and constants, a model's weights among them, stay in flash. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 1024K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 128K
}
ENTRY(reset)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM

  data_in_flash = LOADADDR(.data);
  end = ALIGN(8); /* newlib's printf takes its buffers from here on */
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
