#ifndef TROUPE_TESTS_FUZZ_CHOICES_H_
#define TROUPE_TESTS_FUZZ_CHOICES_H_

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <string>

#include "absl/strings/string_view.h"

namespace troupe {

// A fuzzer's input, read as the decisions that turn a valid file or graph into
// the one to try. Once it is used up, a generator that it seeds goes on.
class Choices {
 public:
  explicit Choices(absl::string_view input);

  // From 0 to `count` - 1.
  int Below(int64_t count);
  bool OneIn(int count) { return Below(count) == count - 1; }

  template <typename T>
  T Among(std::initializer_list<T> values) {
    return values.begin()[Below(std::ssize(values))];
  }
  // `values` must not be empty.
  template <typename Container>
  auto& From(Container& values) {
    return *std::next(std::begin(values), Below(std::ssize(values)));
  }

  // Mostly small, or else at the edge of some type's range.
  int64_t Integer();
  double Real();
  // A word that ops give a meaning to, or a few of the input's bytes.
  std::string Text();

 private:
  uint8_t Byte();

  absl::string_view rest_;
  std::mt19937 random_;
};

}  // namespace troupe

#endif  // TROUPE_TESTS_FUZZ_CHOICES_H_
