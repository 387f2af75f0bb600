#include "wordpiece.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { UNKNOWN = 100, START = 101, END = 102, LONGEST_WORD = 100 };

typedef struct {
  const char *text; /* a piece that continues a word starts with ## */
  int32_t token;
} piece;

static const piece vocabulary[] = {
#include "vocabulary.inc"
};

static int compare(const void *text, const void *entry) { return strcmp(text, ((const piece *)entry)->text); }

static const piece *find(const char *letters, int length, int continues) {
  char text[LONGEST_WORD + 3] = "##";
  for (int i = 0; i < length; i++) text[2 + i] = (char)tolower(letters[i]);
  return bsearch(continues ? text : text + 2, vocabulary, sizeof vocabulary / sizeof(piece), sizeof(piece),
                 compare);
}

/* Takes the longest known piece each time. Returns how many there are, or 0 if the word cannot be split. */
static int split(const char *word, int length, int32_t *tokens) {
  int count = 0;
  if (length > LONGEST_WORD) return 0;
  for (int start = 0, end; start < length; start = end) {
    const piece *found = NULL;
    for (end = length; end > start && !(found = find(word + start, end - start, start > 0));) end--;
    if (!found) return 0;
    tokens[count++] = found->token;
  }
  return count;
}

const char *wordpiece_encode(const char *sentence, int32_t *tokens, int capacity) {
  for (const char *c = sentence; *c; c++) {
    if ((unsigned char)*c > 127) return "this example's tokeniser reads only ASCII";
  }
  int count = 0;
  memset(tokens, 0, (size_t)capacity * sizeof *tokens);
  tokens[count++] = START;
  for (int length; *sentence; sentence += length) {
    length = 1; /* a punctuation mark is a word of its own */
    if (!isgraph(*sentence)) continue;
    while (isalnum(*sentence) && isalnum(sentence[length])) length++;
    int32_t word[LONGEST_WORD];
    int pieces = split(sentence, length, word);
    if (pieces == 0) word[pieces++] = UNKNOWN;
    if (count + pieces >= capacity) return "the sentence has too many tokens";
    memcpy(tokens + count, word, (size_t)pieces * sizeof *word);
    count += pieces;
  }
  tokens[count] = END;
  return NULL;
}
