// Ops that know characters: between strings and code points, and their case and
// script. UTF-8 and the case of ASCII need no ICU, and so do not load it.
#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "runtime/io/unicode/load_icu.h"
#include "runtime/io/utf8.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/text/map_strings.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

constexpr uint32_t kReplacementCharacter = 0xFFFD;
constexpr uint32_t kLastCodePoint = 0x10FFFF;

bool IsSurrogate(uint32_t code) { return code >> 11 == 0xD800 >> 11; }

// Unicode keeps 66 code points from ever being characters.
bool IsCharacter(uint32_t code) {
  return code <= kLastCodePoint && !IsSurrogate(code) &&
         (code < 0xFDD0 || code > 0xFDEF) && (code & 0xFFFE) != 0xFFFE;
}

// Writes code points in the node's `output_encoding`.
class CodePointWriter {
 public:
  explicit CodePointWriter(KernelSetup& setup) {
    const std::string name = setup.attrs.String("output_encoding");
    if (name == "UTF-16-BE") {
      unit_bytes_ = 2;
    } else if (name == "UTF-32-BE") {
      unit_bytes_ = 4;
    } else if (name != "UTF-8") {
      setup.Fail(InvalidArgument("output_encoding '", name,
                                 "' is not UTF-8, UTF-16-BE or UTF-32-BE"));
    }
  }

  void Append(uint32_t code, std::string& text) const {
    if (unit_bytes_ == 1) {
      AppendUtf8(IsSurrogate(code) ? kReplacementCharacter : code, text);
    } else if (unit_bytes_ == 2 && code > 0xFFFF) {
      AppendUnit(0xD800 | (code - 0x10000) >> 10, text);
      AppendUnit(0xDC00 | (code & 0x3FF), text);
    } else {
      AppendUnit(code, text);
    }
  }

 private:
  void AppendUnit(uint32_t unit, std::string& text) const {
    for (int byte = unit_bytes_; byte-- > 0;)
      text.push_back(static_cast<char>(unit >> 8 * byte));
  }

  int unit_bytes_ = 1;
};

// What becomes of bad characters.
struct BadCharacters {
  explicit BadCharacters(KernelSetup& setup)
      : fail(setup.attrs.String("errors") == "strict"),
        vanish(setup.attrs.String("errors") == "ignore"),
        replacement(
            static_cast<uint32_t>(setup.attrs.Int("replacement_char"))) {
    if (!fail && !vanish && setup.attrs.String("errors") != "replace")
      setup.Fail(InvalidArgument("errors must be strict, replace or ignore"));
    if (setup.attrs.Int("replacement_char") != replacement ||
        replacement > kLastCodePoint)
      setup.Fail(InvalidArgument("replacement_char is not a code point"));
  }

  bool fail;
  bool vanish;
  uint32_t replacement;
};

// Reads strings in the node's `input_encoding`.
class CodePointReader {
 public:
  explicit CodePointReader(KernelSetup& setup)
      : bad_(setup),
        replaces_controls_(setup.attrs.Bool("replace_control_characters")),
        fails_on_controls_(setup.op == "UnicodeTranscode"),
        encoding_(setup.attrs.String("input_encoding")) {
    if (absl::EqualsIgnoreCase(encoding_, "UTF-8") ||
        absl::EqualsIgnoreCase(encoding_, "UTF8"))
      return;
    const absl::StatusOr<const IcuModule*> icu = LoadIcu();
    setup.Fail(icu.status());
    if (icu.ok()) charset_ = (*icu)->Open(encoding_);
    if (charset_ == nullptr)
      setup.Fail(
          InvalidArgument("there is no input_encoding '", encoding_, "'"));
  }

  // Calls `take(code, offset)` for each character.
  absl::Status Read(const std::string& text,
                    absl::FunctionRef<void(uint32_t, int64_t)> take) {
    if (charset_ != nullptr) charset_->Restart();
    for (absl::string_view rest = text; !rest.empty();) {
      const int64_t offset = rest.data() - text.data();
      const std::optional<uint32_t> code = Take(rest);
      if (code && !(replaces_controls_ && *code < ' ')) {
        take(*code, offset);
      } else if (bad_.fail && (!code || fails_on_controls_)) {
        return InvalidArgument("a string is not valid ", encoding_, " at byte ",
                               offset);
      } else if (!bad_.vanish) {
        take(bad_.replacement, offset);
      }
    }
    return absl::OkStatus();
  }

 private:
  std::optional<uint32_t> Take(absl::string_view& text) {
    if (charset_ == nullptr) return TakeUtf8(text);
    std::string_view rest(text.data(), text.size());
    const std::optional<uint32_t> code = charset_->Take(rest);
    text.remove_prefix(text.size() - rest.size());
    return code;
  }

  const BadCharacters bad_;
  const bool replaces_controls_;
  // If errors are strict, those that are to be replaced are errors too.
  const bool fails_on_controls_;
  const std::string encoding_;
  std::unique_ptr<Charset> charset_;  // Null for UTF-8.
};

class UnicodeDecode final : public Kernel {
 public:
  explicit UnicodeDecode(KernelSetup& setup) : reader_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    const auto texts = context.input(0).flat<std::string>();
    TROUPE_ASSIGN_OR_RETURN(
        Tensor splits,
        context.Allocate(DType::kInt64, {context.input(0).size() + 1}));
    int64_t count = 0;
    int64_t* split = splits.data<int64_t>();
    *split++ = 0;
    for (const std::string& text : texts) {
      TROUPE_RETURN_IF_ERROR(
          reader_.Read(text, [&](uint32_t, int64_t) { ++count; }));
      *split++ = count;
    }
    TROUPE_RETURN_IF_ERROR(
        SetIntVectorOutput(context, 0, splits.flat<int64_t>()));
    for (int output = 1; output < context.num_outputs(); ++output)
      TROUPE_RETURN_IF_ERROR(context.AllocateOutput(output, {count}).status());
    count = 0;
    for (const std::string& text : texts) {
      TROUPE_RETURN_IF_ERROR(
          reader_.Read(text, [&](uint32_t code, int64_t offset) {
            if (context.num_outputs() > 2)
              context.output(2).data<int64_t>()[count] = offset;
            context.output(1).data<uint32_t>()[count++] = code;
          }));
    }
    return absl::OkStatus();
  }

 private:
  CodePointReader reader_;
};

class UnicodeEncode final : public Kernel {
 public:
  explicit UnicodeEncode(KernelSetup& setup) : bad_(setup), writer_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& codes = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(codes, 1, "input_values"));
    TROUPE_ASSIGN_OR_RETURN(const Shape splits,
                            ReadIntVector(context.input(1), "input_splits"));
    if (splits.empty() || splits.front() != 0 ||
        splits.back() != codes.size() || !std::ranges::is_sorted(splits))
      return InvalidArgument("input_splits must rise from 0 to ", codes.size());
    TROUPE_ASSIGN_OR_RETURN(
        Tensor * texts, context.AllocateOutput(0, {std::ssize(splits) - 1}));
    for (int64_t row = 0; row < texts->size(); ++row) {
      TROUPE_RETURN_IF_ERROR(
          Encode(codes.flat<uint32_t>().subspan(splits[row],
                                                splits[row + 1] - splits[row]),
                 texts->data<std::string>()[row] = ""));
    }
    return absl::OkStatus();
  }

 private:
  // TensorFlow ignores only what is no code point. So two surrogates that it
  // lets through may make a pair.
  absl::Status Encode(absl::Span<const uint32_t> codes,
                      std::string& text) const {
    for (size_t i = 0; i < codes.size(); ++i) {
      uint32_t code = codes[i];
      if (!IsCharacter(code) && bad_.fail) {
        return InvalidArgument(static_cast<int32_t>(code),
                               " is not a character");
      }
      if (!IsCharacter(code) && !bad_.vanish) code = bad_.replacement;
      if (bad_.vanish && code >> 10 == 0xD800 >> 10 && i + 1 < codes.size() &&
          codes[i + 1] >> 10 == 0xDC00 >> 10)
        code = 0x10000 + ((code & 0x3FF) << 10) + (codes[++i] & 0x3FF);
      if (code <= kLastCodePoint) writer_.Append(code, text);
    }
    return absl::OkStatus();
  }

  const BadCharacters bad_;
  const CodePointWriter writer_;
};

class UnicodeTranscode final : public Kernel {
 public:
  explicit UnicodeTranscode(KernelSetup& setup)
      : reader_(setup), writer_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<std::string>(context, [&](const std::string& text,
                                                std::string& result) {
      // One byte may become four.
      int64_t length = 0;
      TROUPE_RETURN_IF_ERROR(reader_.Read(text, [&](uint32_t code, int64_t) {
        writer_.Append(code, result);
        length += std::ssize(result);
        result.clear();
      }));
      TROUPE_RETURN_IF_ERROR(CheckRoomForString(context.output(0), length));
      result.reserve(length);
      return reader_.Read(
          text, [&](uint32_t code, int64_t) { writer_.Append(code, result); });
    });
  }

 private:
  CodePointReader reader_;
  const CodePointWriter writer_;
};

class UnicodeScript final : public Kernel {
 public:
  explicit UnicodeScript(KernelSetup& setup) {
    const absl::StatusOr<const IcuModule*> icu = LoadIcu();
    setup.Fail(icu.status());
    icu_ = icu.value_or(nullptr);
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& codes = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(Tensor * scripts,
                            context.AllocateOutput(0, codes.shape()));
    for (int64_t i = 0; i < codes.size(); ++i)
      scripts->data<int32_t>()[i] = icu_->ScriptOf(codes.data<int32_t>()[i]);
    return absl::OkStatus();
  }

 private:
  const IcuModule* icu_;
};

class CaseKernel final : public Kernel {
 public:
  CaseKernel(KernelSetup& setup, bool to_upper)
      : to_upper_(to_upper), is_utf8_(!setup.attrs.String("encoding").empty()) {
    if (const std::string encoding = setup.attrs.String("encoding");
        is_utf8_ && encoding != "utf-8") {
      setup.Fail(
          InvalidArgument("encoding '", encoding, "' is not '' or utf-8"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<std::string>(
        context, [&](absl::string_view text, std::string& result) {
          // TensorFlow ends UTF-8 text at its first null.
          if (is_utf8_) text = text.substr(0, text.find('\0'));
          if (is_utf8_ && !std::ranges::all_of(text, absl::ascii_isascii))
            return ChangeByIcu(text, context.output(0), result);
          result = to_upper_ ? absl::AsciiStrToUpper(text)
                             : absl::AsciiStrToLower(text);
          return absl::OkStatus();
        });
  }

 private:
  absl::Status ChangeByIcu(absl::string_view text, const Tensor& output,
                           std::string& result) {
    if (icu_ == nullptr) {
      TROUPE_ASSIGN_OR_RETURN(icu_, LoadIcu());
    }
    TROUPE_RETURN_IF_ERROR(CheckRoomForString(output, std::ssize(text)));
    std::string valid;
    while (!text.empty())
      AppendUtf8(TakeUtf8(text).value_or(kReplacementCharacter), valid);
    std::optional<std::string> changed;
    if (valid.size() <= IcuModule::kMaxCaseBytes)
      changed = icu_->ChangeCase(valid, to_upper_);
    if (!changed) {
      return ResourceExhausted("a string of ", valid.size(),
                               " bytes is too long to change its case");
    }
    result = *std::move(changed);
    return absl::OkStatus();
  }

  const bool to_upper_;
  const bool is_utf8_;
  const IcuModule* icu_ = nullptr;  // Until a text needs it.
};

}  // namespace

void AddUnicodeKernels(KernelRegistry& kernels) {
  kernels.Add("StringLower", KernelOf<CaseKernel>(false));
  kernels.Add("StringUpper", KernelOf<CaseKernel>(true));
  kernels.Add("UnicodeDecode", KernelOf<UnicodeDecode>());
  kernels.Add("UnicodeDecodeWithOffsets", KernelOf<UnicodeDecode>());
  kernels.Add("UnicodeEncode", KernelOf<UnicodeEncode>());
  kernels.Add("UnicodeScript", KernelOf<UnicodeScript>());
  kernels.Add("UnicodeTranscode", KernelOf<UnicodeTranscode>());
}

}  // namespace troupe
