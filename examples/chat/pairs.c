#include "pairs.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *bytes;
  int length;
  int32_t token;
} piece;

static const piece vocabulary[] = {
#include "vocabulary.inc"
};
enum { PIECES = sizeof vocabulary / sizeof *vocabulary, LONGEST_WORD = 256 };

static int compare(const void *left, const void *right) {
  const piece *a = left, *b = right;
  const int order = memcmp(a->bytes, b->bytes, a->length < b->length ? a->length : b->length);
  return order ? order : a->length - b->length;
}

/* PIECES if there is none. */
static int32_t token_of(const char *bytes, int length) {
  const piece key = {bytes, length, 0}, *found = bsearch(&key, vocabulary, PIECES, sizeof key, compare);
  return found ? found->token : PIECES;
}

typedef enum { END, LETTER, DIGIT, SPACE, MARK } kind;

/* All that is not ASCII is taken for letters. */
static kind kind_of(unsigned char c) {
  return !c ? END : c > 127 || isalpha(c) ? LETTER : isdigit(c) ? DIGIT : isspace(c) ? SPACE : MARK;
}

/* A word is a digit, a contraction, or a run of one kind. The last space before letters or marks is theirs. */
static int word_length(const char *text) {
  static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
  for (size_t n = 0; n < sizeof contractions / sizeof *contractions; n++) {
    if (strncmp(text, contractions[n], strlen(contractions[n])) == 0) return (int)strlen(contractions[n]);
  }
  if (kind_of(text[0]) == DIGIT) return 1;
  int length = text[0] == ' ' && (kind_of(text[1]) == LETTER || kind_of(text[1]) == MARK);
  const kind run = kind_of(text[length]);
  while (length < LONGEST_WORD && kind_of(text[length]) == run) length++;
  return length - (run == SPACE && length > 1 && (kind_of(text[length]) == LETTER || kind_of(text[length]) == MARK));
}

int pairs_encode(const char *text, int32_t *tokens, int count, int capacity) {
  while (*text && count >= 0) {
    int starts[LONGEST_WORD + 1], parts = word_length(text);
    for (int n = 0; n <= parts; n++) starts[n] = n;
    /* Tokens are numbered in the order in which they were learnt, which is the order in which pairs merge. */
    for (;;) {
      int32_t earliest = PIECES;
      int pair = 0;
      for (int n = 0; n + 1 < parts; n++) {
        const int32_t merged = token_of(text + starts[n], starts[n + 2] - starts[n]);
        if (merged < earliest) earliest = merged, pair = n;
      }
      if (earliest == PIECES) break;
      memmove(starts + pair + 1, starts + pair + 2, (--parts - pair) * sizeof *starts);
    }
    for (int n = 0; n < parts; n++) {
      const int32_t token = token_of(text + starts[n], starts[n + 1] - starts[n]);
      if (count == capacity) return -1;
      if (token < PIECES) tokens[count++] = token; /* a few control characters have none */
    }
    text += starts[parts];
  }
  return count;
}

void pairs_print(int32_t token, FILE *file) {
  for (int n = 0; n < PIECES; n++) {
    if (vocabulary[n].token == token) fwrite(vocabulary[n].bytes, 1, vocabulary[n].length, file);
  }
}
