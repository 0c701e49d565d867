// The only code that is linked to ICU.
#include <unicode/ucasemap.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/uscript.h>
#include <unicode/utf8.h>

#include <utility>

#include "runtime/io/unicode/icu_module.h"

namespace troupe {
namespace {

bool IsAfterUnicode13(UChar32 code) {
  UVersionInfo age;
  u_charAge(code, age);
  return age[0] > 13;
}

class IcuCharset final : public Charset {
 public:
  explicit IcuCharset(UConverter* converter) : converter_(converter) {
    UErrorCode error = U_ZERO_ERROR;
    ucnv_setToUCallBack(converter, NoteMalformed, &is_malformed_, nullptr,
                        nullptr, &error);
  }
  ~IcuCharset() override { ucnv_close(converter_); }
  IcuCharset(const IcuCharset&) = delete;
  IcuCharset& operator=(const IcuCharset&) = delete;

  void Restart() override { ucnv_reset(converter_); }

  std::optional<uint32_t> Take(std::string_view& text) override {
    is_malformed_ = false;
    const char* next = text.data();
    UErrorCode error = U_ZERO_ERROR;
    const UChar32 code =
        ucnv_getNextUChar(converter_, &next, next + text.size(), &error);
    if (U_FAILURE(error)) {
      Restart();
      text.remove_prefix(1);
      return std::nullopt;
    }
    text.remove_prefix(next - text.data());
    if (is_malformed_) return std::nullopt;
    return code;
  }

 private:
  static void NoteMalformed(const void* flag, UConverterToUnicodeArgs* state,
                            const char* bytes, int32_t size,
                            UConverterCallbackReason reason,
                            UErrorCode* error) {
    if (reason <= UCNV_IRREGULAR)
      *static_cast<bool*>(const_cast<void*>(flag)) = true;
    UCNV_TO_U_CALLBACK_SUBSTITUTE(nullptr, state, bytes, size, reason, error);
  }

  UConverter* const converter_;
  bool is_malformed_ = false;
};

bool AppendInCase(const UCaseMap* rules, std::string_view text, bool to_upper,
                  std::string& result) {
  const size_t start = result.size();
  UErrorCode error = U_BUFFER_OVERFLOW_ERROR;
  // Most texts keep their length. The others take a second try.
  auto size = static_cast<int32_t>(text.size());
  while (error == U_BUFFER_OVERFLOW_ERROR) {
    error = U_ZERO_ERROR;
    result.resize(start + size);
    size = (to_upper ? ucasemap_utf8ToUpper : ucasemap_utf8ToLower)(
        rules, result.data() + start, size, text.data(),
        static_cast<int32_t>(text.size()), &error);
  }
  result.resize(start + size);
  return U_SUCCESS(error);
}

class Icu final : public IcuModule {
 public:
  // An unassigned character ends a word as the end of the text does, so the
  // parts between such characters can be changed apart.
  std::optional<std::string> ChangeCase(std::string_view text,
                                        bool to_upper) const override {
    UErrorCode error = U_ZERO_ERROR;
    const icu::LocalUCaseMapPointer rules(ucasemap_open("", 0, &error));
    if (U_FAILURE(error)) return std::nullopt;
    std::string result;
    size_t done = 0;
    for (size_t end = 0; end < text.size();) {
      const size_t begin = end;
      UChar32 code = 0;
      U8_NEXT_UNSAFE(text.data(), end, code);
      if (code < 0x600 || !IsAfterUnicode13(code)) continue;
      if (!AppendInCase(rules.getAlias(), text.substr(done, begin - done),
                        to_upper, result))
        return std::nullopt;
      result += text.substr(begin, end - begin);
      done = end;
    }
    if (!AppendInCase(rules.getAlias(), text.substr(done), to_upper, result))
      return std::nullopt;
    return result;
  }

  int32_t ScriptOf(int32_t code) const override {
    UErrorCode error = U_ZERO_ERROR;
    const UScriptCode script = uscript_getScript(code, &error);
    if (U_FAILURE(error)) return -1;
    return IsAfterUnicode13(code) ? USCRIPT_UNKNOWN : script;
  }

  std::unique_ptr<Charset> Open(const std::string& encoding) const override {
    // ICU would take other names for the locale's encoding, or for paths.
    if (encoding.empty() ||
        encoding.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      return nullptr;
    UErrorCode error = U_ZERO_ERROR;
    UConverter* converter = ucnv_open(encoding.c_str(), &error);
    if (U_FAILURE(error)) return nullptr;
    return std::make_unique<IcuCharset>(converter);
  }
};

}  // namespace

const IcuModule* TroupeIcuModule(int version) {
  static constexpr Icu kIcu;
  return version == IcuModule::kVersion ? &kIcu : nullptr;
}

}  // namespace troupe
