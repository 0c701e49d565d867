// Between UTF-8 strings and code points.
#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/match.h"
#include "runtime/io/utf8.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/text/map_strings.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

// Decides what becomes of bad characters.
class UnicodeKernel : public Kernel {
 protected:
  explicit UnicodeKernel(KernelSetup& setup)
      : strict_(setup.attrs.String("errors") == "strict"),
        ignores_(setup.attrs.String("errors") == "ignore"),
        replaces_controls_(setup.attrs.Bool("replace_control_characters")),
        replacement_(
            static_cast<uint32_t>(setup.attrs.Int("replacement_char"))) {
    for (const char* attr : {"input_encoding", "output_encoding"}) {
      const std::string name = setup.attrs.String(attr);
      if (!name.empty() && !absl::EqualsIgnoreCase(name, "UTF-8") &&
          !absl::EqualsIgnoreCase(name, "UTF8"))
        setup.Fail(
            Unimplemented(attr, " '", name, "' is not supported, only UTF-8"));
    }
    if (!strict_ && !ignores_ && setup.attrs.String("errors") != "replace")
      setup.Fail(InvalidArgument("errors must be strict, replace or ignore"));
    if (std::string unused;
        setup.attrs.Int("replacement_char") != replacement_ ||
        !AppendUtf8(replacement_, unused))
      setup.Fail(InvalidArgument("replacement_char is not a character"));
  }

  // Calls `take(code, offset)` for each character.
  template <typename Take>
  absl::Status Decode(const std::string& text, const Take& take) const {
    for (absl::string_view rest = text; !rest.empty();) {
      const int64_t offset = rest.data() - text.data();
      const std::optional<uint32_t> code = TakeUtf8(rest);
      if (code && !(replaces_controls_ && *code < ' ')) {
        take(*code, offset);
      } else if (!code && strict_) {
        return InvalidArgument("a string is not valid UTF-8 at byte ", offset);
      } else if (code || !ignores_) {
        take(replacement_, offset);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Encode(uint32_t code, std::string& text) const {
    if (AppendUtf8(code, text)) return absl::OkStatus();
    if (strict_)
      return InvalidArgument(static_cast<int32_t>(code), " is not a character");
    if (!ignores_) AppendUtf8(replacement_, text);
    // TensorFlow does not ignore a surrogate.
    if (ignores_ && code >= 0xD800 && code <= 0xDFFF) AppendUtf8(0xFFFD, text);
    return absl::OkStatus();
  }

 private:
  const bool strict_;
  const bool ignores_;
  const bool replaces_controls_;
  const uint32_t replacement_;
};

class UnicodeDecode final : public UnicodeKernel {
 public:
  explicit UnicodeDecode(KernelSetup& setup) : UnicodeKernel(setup) {}

  absl::Status Compute(KernelContext& context) override {
    const auto texts = context.input(0).flat<std::string>();
    TROUPE_ASSIGN_OR_RETURN(
        Tensor splits,
        context.Allocate(DType::kInt64, {context.input(0).size() + 1}));
    int64_t count = 0;
    int64_t* split = splits.data<int64_t>();
    *split++ = 0;
    for (const std::string& text : texts) {
      TROUPE_RETURN_IF_ERROR(Decode(text, [&](uint32_t, int64_t) { ++count; }));
      *split++ = count;
    }
    TROUPE_RETURN_IF_ERROR(
        SetIntVectorOutput(context, 0, splits.flat<int64_t>()));
    for (int output = 1; output < context.num_outputs(); ++output)
      TROUPE_RETURN_IF_ERROR(context.AllocateOutput(output, {count}).status());
    count = 0;
    for (const std::string& text : texts) {
      TROUPE_RETURN_IF_ERROR(Decode(text, [&](uint32_t code, int64_t offset) {
        if (context.num_outputs() > 2)
          context.output(2).data<int64_t>()[count] = offset;
        context.output(1).data<uint32_t>()[count++] = code;
      }));
    }
    return absl::OkStatus();
  }
};

class UnicodeEncode final : public UnicodeKernel {
 public:
  explicit UnicodeEncode(KernelSetup& setup) : UnicodeKernel(setup) {}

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
      std::string& text = texts->data<std::string>()[row] = "";
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i)
        TROUPE_RETURN_IF_ERROR(Encode(codes.data<uint32_t>()[i], text));
    }
    return absl::OkStatus();
  }
};

class UnicodeTranscode final : public UnicodeKernel {
 public:
  explicit UnicodeTranscode(KernelSetup& setup) : UnicodeKernel(setup) {}

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<std::string>(
        context, [&](const std::string& text, std::string& result) {
          // A bad byte may become a replacement of four.
          int64_t length = 0;
          TROUPE_RETURN_IF_ERROR(Decode(text, [&](uint32_t code, int64_t) {
            AppendUtf8(code, result);
            length += std::ssize(result);
            result.clear();
          }));
          TROUPE_RETURN_IF_ERROR(CheckRoomForString(context.output(0), length));
          result.reserve(length);
          return Decode(
              text, [&](uint32_t code, int64_t) { AppendUtf8(code, result); });
        });
  }
};

}  // namespace

void AddUnicodeKernels(KernelRegistry& kernels) {
  kernels.Add("UnicodeDecode", KernelOf<UnicodeDecode>());
  kernels.Add("UnicodeDecodeWithOffsets", KernelOf<UnicodeDecode>());
  kernels.Add("UnicodeEncode", KernelOf<UnicodeEncode>());
  kernels.Add("UnicodeTranscode", KernelOf<UnicodeTranscode>());
}

}  // namespace troupe
