/* BERT's uncased tokeniser, for ASCII text. */
#ifndef WORDPIECE_H
#define WORDPIECE_H

#include <stdint.h>

/* Fills `tokens` with the sentence between its two marks, then zeros. Returns NULL, or what is wrong with it.
 */
const char *wordpiece_encode(const char *sentence, int32_t *tokens, int capacity);

#endif
