// What Troupe asks of ICU. Only the module in the folder icu/ is linked to that
// library, and it is loaded on first use. This header is all that the two sides
// share.
//
// TensorFlow 2.19 has ICU 69, and so Unicode 13. The module treats characters
// that came later as unassigned, so that a model's results do not depend on the
// ICU that is installed.
#ifndef TROUPE_RUNTIME_IO_UNICODE_ICU_MODULE_H_
#define TROUPE_RUNTIME_IO_UNICODE_ICU_MODULE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

// Reads one encoding. One thread at a time may use it.
class Charset {
 public:
  virtual ~Charset() = default;

  // Forgets the last text's state, such as its byte order.
  virtual void Restart() = 0;

  // Removes the first character of `text`, which must not be empty, and gives
  // nothing if it is malformed. The second half of a pair may remove no bytes.
  virtual std::optional<uint32_t> Take(std::string_view& text) = 0;
};

// Thread-safe, and never destroyed.
class IcuModule {
 public:
  // Raise this with any change to this header.
  static constexpr int kVersion = 1;
  // The longest text for ChangeCase, whose result is at most three times that.
  static constexpr size_t kMaxCaseBytes = size_t{1} << 29;

  // By the rules of no language in particular. `text` is valid UTF-8. Gives
  // nothing if memory runs out.
  virtual std::optional<std::string> ChangeCase(std::string_view text,
                                                bool to_upper) const = 0;

  // ICU's number for the character's script, or -1 if it is no code point.
  virtual int32_t ScriptOf(int32_t code) const = 0;

  // Null if ICU knows no such encoding.
  virtual std::unique_ptr<Charset> Open(const std::string& encoding) const = 0;

 protected:
  ~IcuModule() = default;
};

// The module's one symbol. It gives null for another version.
extern "C" const IcuModule* TroupeIcuModule(int version);

}  // namespace troupe

#endif  // TROUPE_RUNTIME_IO_UNICODE_ICU_MODULE_H_
