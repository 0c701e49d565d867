// Ops that turn numbers and bytes into text, and back.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "runtime/device/string_memory.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/parse_element.h"
#include "runtime/kernels/text/map_strings.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

class AsStringKernel : public Kernel {
 public:
  explicit AsStringKernel(KernelSetup& setup)
      : width_(setup.attrs.Int("width")) {
    constexpr int64_t kMaxDigits = 4096;
    const DType dtype = setup.input_types[0];
    const int64_t precision = setup.attrs.Int("precision");
    const bool scientific = setup.attrs.Bool("scientific");
    const bool shortest = setup.attrs.Bool("shortest");
    const std::string fill = setup.attrs.String("fill");
    const bool has_fraction = IsFloating(dtype) || HasTwoParts(dtype);
    if (!has_fraction && !IsInteger(dtype) && dtype != DType::kBool &&
        dtype != DType::kString) {
      setup.Fail(UnsupportedType(dtype));
    } else if (!has_fraction && (scientific || shortest || precision >= 0)) {
      setup.Fail(InvalidArgument(
          "precision, scientific and shortest do not apply to ", dtype));
    } else if (scientific && shortest) {
      setup.Fail(InvalidArgument("choose either scientific or shortest"));
    } else if (fill.size() > 1 ||
               fill.find_first_not_of(" +-0#") != std::string::npos) {
      setup.Fail(InvalidArgument("fill '", fill, "' is not one of ' +-0#'"));
    } else if (std::max(width_, precision) > kMaxDigits) {
      setup.Fail(
          InvalidArgument("width and precision are limited to ", kMaxDigits));
    }
    format_ = "%" + fill;
    if (width_ > 0) absl::StrAppend(&format_, width_);
    if (precision >= 0) absl::StrAppend(&format_, ".", precision);
    if (has_fraction) {
      format_ += shortest ? "g" : scientific ? "e" : "f";
    } else {
      format_ += dtype == DType::kUint64 ? "lu" : "ld";
    }
    pads_right_ = fill == "-";
  }

  absl::Status Compute(KernelContext& context) override {
    Tensor input = context.input(0);
    const DType dtype = input.dtype();
    if (HasTwoParts(dtype)) {
      TROUPE_ASSIGN_OR_RETURN(input,
                              Converted(context, input, DType::kComplex128));
    } else if (dtype != DType::kString && dtype != DType::kUint64) {
      TROUPE_ASSIGN_OR_RETURN(
          input, Converted(context, input,
                           IsFloating(dtype) ? DType::kDouble : DType::kInt64));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, input.shape()));
    for (int64_t i = 0; i < input.size(); ++i) {
      std::string text;
      if (dtype == DType::kString) {
        text = input.data<std::string>()[i];
        const int64_t missing =
            std::max(width_, std::ssize(text)) - std::ssize(text);
        text.insert(pads_right_ ? text.size() : 0, missing, ' ');
      } else if (HasTwoParts(dtype)) {
        const double* parts = input.data<double>() + 2 * i;
        text = absl::StrCat("(", Print(parts[0]), ",", Print(parts[1]), ")");
      } else if (dtype == DType::kBool) {
        text = input.data<int64_t>()[i] != 0 ? "true" : "false";
      } else {
        text = IsFloating(dtype) ? Print(input.data<double>()[i])
                                 : Print(input.data<int64_t>()[i]);
      }
      TROUPE_RETURN_IF_ERROR(SetString(*output, i, {text}));
    }
    return absl::OkStatus();
  }

 private:
  static bool HasTwoParts(DType dtype) {
    return dtype == DType::kComplex64 || dtype == DType::kComplex128;
  }

  template <typename T>
  std::string Print(T value) const {
    std::string text(std::snprintf(nullptr, 0, format_.c_str(), value), '\0');
    std::snprintf(text.data(), text.size() + 1, format_.c_str(), value);
    return text;
  }

  const int64_t width_;
  std::string format_;  // For printf.
  bool pads_right_;
};

absl::Status StringToNumber(KernelContext& context) {
  const Tensor& input = context.input(0);
  TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                          context.AllocateOutput(0, input.shape()));
  for (int64_t i = 0; i < input.size(); ++i) {
    TROUPE_RETURN_IF_ERROR(
        ParseElement(input.data<std::string>()[i], *output, i));
  }
  return absl::OkStatus();
}

class EncodeBase64Kernel : public Kernel {
 public:
  explicit EncodeBase64Kernel(KernelSetup& setup)
      : pad_(setup.attrs.Bool("pad")) {}

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<std::string>(
        context, [&](const std::string& bytes, std::string& text) {
          TROUPE_RETURN_IF_ERROR(CheckRoomForString(
              context.output(0), (std::ssize(bytes) + 2) / 3 * 4));
          text = absl::WebSafeBase64Escape(bytes);
          while (pad_ && text.size() % 4 != 0) text += '=';
          return absl::OkStatus();
        });
  }

 private:
  const bool pad_;
};

absl::Status DecodeBase64(KernelContext& context) {
  return MapStrings<std::string>(
      context, [](const std::string& text, std::string& bytes) {
        return absl::WebSafeBase64Unescape(text, &bytes)
                   ? absl::OkStatus()
                   : InvalidArgument("the input is not web-safe base64");
      });
}

// DecodeRaw, and DecodePaddedRaw, whose second input is the length to which
// each string is cut or padded.
class DecodeRawKernel : public Kernel {
 public:
  explicit DecodeRawKernel(KernelSetup& setup)
      : dtype_(setup.output_types[0]),
        little_endian_(setup.attrs.Bool("little_endian")) {
    if (!IsPlain(dtype_) || ElementSize(dtype_) == 0)
      setup.Fail(UnsupportedType(dtype_));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const int64_t length, Length(context));
    const auto element_size = static_cast<int64_t>(ElementSize(dtype_));
    if (length < 0 || length % element_size != 0) {
      return InvalidArgument("a length of ", length,
                             " bytes does not hold whole ", dtype_,
                             " elements");
    }
    Shape shape = input.shape();
    shape.push_back(length / element_size);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    SetZero(*output);
    char* next = output->raw();
    for (const std::string& bytes : input.flat<std::string>()) {
      bytes.copy(next, length);
      next += length;
    }
    const bool is_complex =
        dtype_ == DType::kComplex64 || dtype_ == DType::kComplex128;
    const int64_t word = is_complex ? element_size / 2 : element_size;
    for (char* at = output->raw(); !little_endian_ && at != next; at += word) {
      std::reverse(at, at + word);
    }
    for (char* at = output->raw(); dtype_ == DType::kBool && at != next; ++at) {
      *at = static_cast<char>(*at != 0);
    }
    return absl::OkStatus();
  }

 private:
  static absl::StatusOr<int64_t> Length(const KernelContext& context) {
    if (context.num_inputs() == 2)
      return ReadInt(context.input(1), "fixed_length");
    const absl::Span<const std::string> strings =
        context.input(0).flat<std::string>();
    for (const std::string& bytes : strings) {
      if (bytes.size() != strings[0].size()) {
        return InvalidArgument("the strings differ in length: ",
                               strings[0].size(), " and ", bytes.size());
      }
    }
    return strings.empty() ? 0 : std::ssize(strings[0]);
  }

  const DType dtype_;
  const bool little_endian_;
};

class DecodeCsvKernel : public Kernel {
 public:
  explicit DecodeCsvKernel(KernelSetup& setup)
      : delimiter_(setup.attrs.String("field_delim")),
        use_quotes_(setup.attrs.Bool("use_quote_delim")),
        missing_(setup.attrs.String("na_value")),
        columns_(setup.attrs.Ints("select_cols")) {
    if (delimiter_.size() != 1)
      setup.Fail(InvalidArgument("field_delim must be one byte"));
    if (!columns_.empty() &&
        (columns_.size() != setup.output_types.size() || columns_[0] < 0 ||
         std::adjacent_find(columns_.begin(), columns_.end(),
                            std::greater_equal<>()) != columns_.end())) {
      setup.Fail(InvalidArgument(
          "select_cols must rise and name one column for each output"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& records = context.input(0);
    for (int i = 0; i < context.num_outputs(); ++i) {
      const Tensor& fallback = context.input(i + 1);
      if (fallback.rank() > 1 || fallback.size() > 1) {
        return InvalidArgument("field ", i, " may have only one default");
      }
      TROUPE_RETURN_IF_ERROR(
          context.AllocateOutput(i, records.shape()).status());
    }
    for (int64_t record = 0; record < records.size(); ++record) {
      if (absl::Status status = Decode(context, record); !status.ok()) {
        return Annotate(status, absl::StrCat("record ", record));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Decode(KernelContext& context, int64_t record) const {
    absl::string_view rest = context.input(0).data<std::string>()[record];
    const int wanted = context.num_outputs();
    int found = 0;
    bool has_more = !rest.empty();
    for (int64_t column = 0; has_more && found < wanted; ++column) {
      while (!rest.empty() && (rest[0] == '\n' || rest[0] == '\r'))
        rest.remove_prefix(1);
      TROUPE_ASSIGN_OR_RETURN(const std::string field, TakeField(rest));
      has_more = !rest.empty();
      if (has_more) rest.remove_prefix(1);
      if (!columns_.empty() && columns_[found] != column) continue;
      TROUPE_RETURN_IF_ERROR(Store(context, field, found++, record));
    }
    if (found < wanted || (has_more && columns_.empty())) {
      return InvalidArgument("expected ", wanted, " fields but found ",
                             has_more ? "more" : "fewer");
    }
    return absl::OkStatus();
  }

  // Leaves `rest` empty or at a delimiter.
  absl::StatusOr<std::string> TakeField(absl::string_view& rest) const {
    std::string field;
    if (!use_quotes_ || rest.empty() || rest[0] != '"') {
      field = std::string(rest.substr(0, rest.find(delimiter_)));
      rest.remove_prefix(field.size());
      if (field.find_first_of(use_quotes_ ? "\"\r\n" : "\r\n") ==
          std::string::npos) {
        return field;
      }
      return InvalidArgument(
          "an unquoted field cannot hold quotes or line breaks");
    }
    // Each turn starts at the opening quote, or at the second of a doubled one.
    for (size_t end = rest.find('"', 1); end != absl::string_view::npos;
         end = rest.find('"', 1)) {
      field.append(rest.data() + 1, end - 1);
      rest.remove_prefix(end + 1);
      if (rest.empty() || rest[0] == delimiter_[0]) return field;
      if (rest[0] != '"') break;
      field += '"';
    }
    return InvalidArgument(
        "a quoted field must end with a quote, and double those inside it");
  }

  absl::Status Store(KernelContext& context, const std::string& field,
                     int index, int64_t record) const {
    Tensor& output = context.output(index);
    if (!field.empty() && field != missing_)
      return ParseElement(field, output, record);
    const Tensor& fallback = context.input(index + 1);
    if (fallback.size() == 0) {
      return InvalidArgument("field ", index, " is required but missing");
    }
    return CopyRange(fallback, 0, output, record, 1);
  }

  const std::string delimiter_;
  const bool use_quotes_;
  const std::string missing_;
  const std::vector<int64_t> columns_;
};

}  // namespace

void AddCodecKernels(KernelRegistry& kernels) {
  kernels.Add("AsString", KernelOf<AsStringKernel>());
  kernels.Add("DecodeBase64", DecodeBase64);
  kernels.Add("DecodeCSV", KernelOf<DecodeCsvKernel>());
  kernels.Add("DecodePaddedRaw", KernelOf<DecodeRawKernel>());
  kernels.Add("DecodeRaw", KernelOf<DecodeRawKernel>());
  kernels.Add("EncodeBase64", KernelOf<EncodeBase64Kernel>());
  kernels.Add("StringToNumber", StringToNumber);
}

}  // namespace troupe
