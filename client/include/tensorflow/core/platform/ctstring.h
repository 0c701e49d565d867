// The element of a string tensor, laid out as programs built against TensorFlow
// expect on a 64-bit little-endian machine.
#ifndef TENSORFLOW_CORE_PLATFORM_CTSTRING_H_
#define TENSORFLOW_CORE_PLATFORM_CTSTRING_H_

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Where the bytes are.
typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,   // In the TF_TString.
  TF_TSTR_LARGE = 1,   // In memory from malloc, which it owns.
  TF_TSTR_OFFSET = 2,  // At a distance from it.
  TF_TSTR_VIEW = 3,    // In somebody else's memory.
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

enum { TF_TString_SmallCapacity = 22 };

// Each form starts with four times the size, plus the type.
typedef struct TF_TString_Small {
  uint8_t size;
  char str[TF_TString_SmallCapacity + 1];
} TF_TString_Small;

typedef struct TF_TString_Large {
  size_t size;
  size_t cap;
  char* ptr;
} TF_TString_Large;

typedef struct TF_TString_Offset {
  uint32_t size;
  uint32_t offset;
  uint32_t count;  // Not used.
} TF_TString_Offset;

typedef struct TF_TString_View {
  size_t size;
  const char* ptr;
} TF_TString_View;

typedef struct TF_TString_Raw {
  uint8_t raw[24];
} TF_TString_Raw;

typedef struct TF_TString {
  union {
    TF_TString_Small smll;
    TF_TString_Large large;
    TF_TString_Offset offset;
    TF_TString_View view;
    TF_TString_Raw raw;
  } u;
} TF_TString;

// From and to the `size` of a large string or a view.
static inline size_t TF_TString_ToActualSizeT(size_t stored) {
  return stored / 4;
}
static inline size_t TF_TString_ToInternalSizeT(size_t size,
                                                TF_TString_Type type) {
  return size * 4 + type;
}

// Makes an empty string of uninitialised memory.
static inline void TF_TString_Init(TF_TString* text) {
  memset(text, 0, sizeof *text);
}

static inline TF_TString_Type TF_TString_GetType(const TF_TString* text) {
  return (TF_TString_Type)(text->u.smll.size & TF_TSTR_TYPE_MASK);
}

// Frees what the string owns, and leaves it empty.
static inline void TF_TString_Dealloc(TF_TString* text) {
  if (TF_TString_GetType(text) == TF_TSTR_LARGE) free(text->u.large.ptr);
  TF_TString_Init(text);
}

static inline size_t TF_TString_GetSize(const TF_TString* text) {
  const TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_SMALL) return text->u.smll.size / 4;
  return (type == TF_TSTR_OFFSET ? text->u.offset.size : text->u.large.size) /
         4;
}

// 0 if the string does not own its bytes.
static inline size_t TF_TString_GetCapacity(const TF_TString* text) {
  const TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_SMALL) return TF_TString_SmallCapacity;
  return type == TF_TSTR_LARGE ? text->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* text) {
  const TF_TString_Type type = TF_TString_GetType(text);
  if (type == TF_TSTR_SMALL) return text->u.smll.str;
  if (type == TF_TSTR_OFFSET) return (const char*)text + text->u.offset.offset;
  return type == TF_TSTR_LARGE ? text->u.large.ptr : text->u.view.ptr;
}

// Gives the string `size` bytes, the first of them its old ones, in room of its
// own for `capacity`. Not part of the API.
static inline char* Troupe_TString_Rehouse(TF_TString* text, size_t size,
                                           size_t capacity) {
  const size_t old_size = TF_TString_GetSize(text);
  const size_t kept = size < old_size ? size : old_size;
  TF_TString fresh;
  char* bytes = fresh.u.smll.str;
  TF_TString_Init(&fresh);
  if (capacity > TF_TString_SmallCapacity) {
    fresh.u.large.size = size * 4 + TF_TSTR_LARGE;
    fresh.u.large.cap = capacity | 15;
    fresh.u.large.ptr = bytes = (char*)malloc(fresh.u.large.cap + 1);
    if (bytes == NULL) abort();
  } else {
    fresh.u.smll.size = (uint8_t)(size * 4);
  }
  if (kept > 0) memcpy(bytes, TF_TString_GetDataPointer(text), kept);
  bytes[size] = '\0';
  TF_TString_Dealloc(text);
  *text = fresh;
  return capacity > TF_TString_SmallCapacity ? bytes : text->u.smll.str;
}

// Returns the bytes, which the string then owns and a zero follows.
static inline char* TF_TString_ResizeUninitialized(TF_TString* text,
                                                   size_t size) {
  if (size <= TF_TString_SmallCapacity || size > TF_TString_GetCapacity(text))
    return Troupe_TString_Rehouse(text, size, size);
  text->u.large.size = size * 4 + TF_TSTR_LARGE;
  text->u.large.ptr[size] = '\0';
  return text->u.large.ptr;
}

static inline char* TF_TString_Resize(TF_TString* text, size_t size,
                                      char filler) {
  const size_t old_size = TF_TString_GetSize(text);
  char* bytes = TF_TString_ResizeUninitialized(text, size);
  if (size > old_size) memset(bytes + old_size, filler, size - old_size);
  return bytes;
}

static inline char* TF_TString_GetMutableDataPointer(TF_TString* text) {
  if (TF_TString_GetType(text) == TF_TSTR_LARGE) return text->u.large.ptr;
  return TF_TString_ResizeUninitialized(text, TF_TString_GetSize(text));
}

static inline void TF_TString_Reserve(TF_TString* text, size_t capacity) {
  const size_t size = TF_TString_GetSize(text);
  if (capacity > TF_TString_GetCapacity(text))
    Troupe_TString_Rehouse(text, size, capacity > size ? capacity : size);
}

// Like TF_TString_Reserve, but room that must grow at least doubles.
static inline void TF_TString_ReserveAmortized(TF_TString* text,
                                               size_t capacity) {
  const size_t room = TF_TString_GetCapacity(text);
  if (capacity > room)
    TF_TString_Reserve(text, capacity > 2 * room ? capacity : 2 * room);
}

// `bytes` must outlive the string.
static inline void TF_TString_AssignView(TF_TString* text, const char* bytes,
                                         size_t size) {
  TF_TString_Dealloc(text);
  text->u.view.size = size * 4 + TF_TSTR_VIEW;
  text->u.view.ptr = bytes;
}

// `bytes` must not lie in the string.
static inline void TF_TString_AppendN(TF_TString* text, const char* bytes,
                                      size_t size) {
  const size_t start = TF_TString_GetSize(text);
  if (size == 0) return;
  TF_TString_ReserveAmortized(text, start + size);
  memcpy(TF_TString_ResizeUninitialized(text, start + size) + start, bytes,
         size);
}

static inline void TF_TString_Append(TF_TString* text, const TF_TString* tail) {
  TF_TString_AppendN(text, TF_TString_GetDataPointer(tail),
                     TF_TString_GetSize(tail));
}

// `bytes` must not lie in the string.
static inline void TF_TString_Copy(TF_TString* text, const char* bytes,
                                   size_t size) {
  char* copy = TF_TString_ResizeUninitialized(text, size);
  if (size > 0) memcpy(copy, bytes, size);
}

// Copies bytes that `from` owns, and views those that it does not.
static inline void TF_TString_Assign(TF_TString* text, const TF_TString* from) {
  const char* bytes = TF_TString_GetDataPointer(from);
  if (text == from) return;
  if (TF_TString_GetCapacity(from) > 0) {
    TF_TString_Copy(text, bytes, TF_TString_GetSize(from));
  } else {
    TF_TString_AssignView(text, bytes, TF_TString_GetSize(from));
  }
}

static inline void TF_TString_Move(TF_TString* text, TF_TString* from) {
  if (text == from || TF_TString_GetType(from) != TF_TSTR_LARGE) {
    TF_TString_Assign(text, from);
    return;
  }
  TF_TString_Dealloc(text);
  *text = *from;
  TF_TString_Init(from);
}

#endif  // TENSORFLOW_CORE_PLATFORM_CTSTRING_H_
