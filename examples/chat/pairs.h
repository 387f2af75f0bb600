/* The model's tokeniser: byte-pair encoding. */
#ifndef PAIRS_H
#define PAIRS_H

#include <stdint.h>
#include <stdio.h>

/* Appends the text's tokens to the `count` that there are. Returns the new count, or -1 if they do not fit. */
int pairs_encode(const char *text, int32_t *tokens, int count, int capacity);

void pairs_print(int32_t token, FILE *file);

#endif
