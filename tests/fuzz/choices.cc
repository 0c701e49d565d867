#include "tests/fuzz/choices.h"

#include <cmath>

#include "runtime/io/crc32c.h"

namespace troupe {

Choices::Choices(absl::string_view input)
    : rest_(input), random_(Crc32c().Add(input).Masked()) {}

uint8_t Choices::Byte() {
  if (rest_.empty()) return static_cast<uint8_t>(random_());
  const uint8_t byte = rest_.front();
  rest_.remove_prefix(1);
  return byte;
}

int Choices::Below(int64_t count) {
  int64_t value = Byte();
  for (int64_t range = 64; range < count; range <<= 8)
    value = value << 8 | Byte();
  return static_cast<int>(value % count);
}

int64_t Choices::Integer() {
  if (!OneIn(3)) return Among({1, 0, 2, 3, -1, 4, -2, 5, 8, -5, 17, 64});
  return Among<int64_t>({127, 255, 70'000, 1 << 30, INT32_MAX, INT32_MIN,
                         int64_t{1} << 31, int64_t{1} << 32, int64_t{1} << 45,
                         int64_t{1} << 62, INT64_MAX - 1, INT64_MAX,
                         INT64_MIN + 1, INT64_MIN});
}

double Choices::Real() {
  return Among<double>({1, 0, -1, 0.5, 2.5, 300, 1e-30, 3e9, 1e19, -1e30, 1e30,
                        INFINITY, -INFINITY, NAN});
}

std::string Choices::Text() {
  if (OneIn(4)) {
    std::string bytes(Below(12), '\0');
    for (char& byte : bytes) byte = static_cast<char>(Byte());
    return bytes;
  }
  return Among({"",         "SAME",      "VALID",    "EXPLICIT",  "NHWC",
                "NCHW",     "NDHWC",     "NCDHW",    "REFLECT",   "SYMMETRIC",
                "i,i->ii",  "...i->...", "ii->i",    "UTF-8",     "UTF8_CHAR",
                "(a*)*\\1", "%s %s",     "a b  c",   "-12.5e3",   "\xf0\x9f",
                "relu",     "Add",       "BILINEAR", "2 2 0,1:-", "a-b"});
}

}  // namespace troupe
