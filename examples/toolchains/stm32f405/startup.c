/* From reset to main. The names of addresses come from memory.ld. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
void initialise_monitor_handles(void); /* newlib's: opens the standard streams through semihosting */
int main(int count, char **words);

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)

void reset(void) {
  COPROCESSOR_ACCESS |= 0xFu << 20; /* turns on the FPU */
  __asm__ volatile("dsb; isb" ::: "memory");
  memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  initialise_monitor_handles();
  const int status = main(0, NULL);
  fflush(stdout);
  _exit(status);
}

static void fault(void) {
  static const char message[] = "the processor faulted\n";
  write(STDERR_FILENO, message, sizeof message - 1);
  _exit(2);
}

__attribute__((section(".vectors"), used)) static const struct {
  char *stack;
  void (*reset)(void), (*non_maskable_interrupt)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
