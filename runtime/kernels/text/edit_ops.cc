// Ops that measure, cut, match and rewrite each string of a tensor.
#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/broadcast.h"
#include "runtime/kernels/text/map_strings.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

// What positions and lengths count: bytes or UTF-8 characters.
class TextUnit {
 public:
  explicit TextUnit(KernelSetup& setup) {
    const std::string unit = setup.attrs.String("unit");
    is_byte_ = unit == "BYTE";
    if (!is_byte_ && unit != "UTF8_CHAR") {
      setup.Fail(
          InvalidArgument("unit '", unit, "' is neither BYTE nor UTF8_CHAR"));
    }
  }

  bool is_byte() const { return is_byte_; }

  int64_t Length(absl::string_view text) const {
    return is_byte_ ? std::ssize(text)
                    : std::count_if(text.begin(), text.end(), StartsCharacter);
  }

  // The bytes in the first `count` units, or in all if there are fewer.
  size_t Bytes(absl::string_view text, int64_t count) const {
    if (is_byte_) return std::min<size_t>(count, text.size());
    size_t at = 0;
    for (; count > 0 && at < text.size(); --count) {
      ++at;
      while (at < text.size() && !StartsCharacter(text[at])) ++at;
    }
    return at;
  }

 private:
  static bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

  bool is_byte_;
};

class StringLengthKernel : public Kernel {
 public:
  explicit StringLengthKernel(KernelSetup& setup) : unit_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    return MapStrings<int32_t>(
        context, [&](const std::string& text, int32_t& length) {
          length = static_cast<int32_t>(unit_.Length(text));
        });
  }

 private:
  const TextUnit unit_;
};

class SubstrKernel : public Kernel {
 public:
  explicit SubstrKernel(KernelSetup& setup) : unit_(setup) {}

  absl::Status Compute(KernelContext& context) override {
    const Shape& bounds_shape = context.input(1).shape();
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(2), bounds_shape, "len"));
    TROUPE_ASSIGN_OR_RETURN(
        const Shape shape,
        BroadcastShapes(context.input(0).shape(), bounds_shape));
    Tensor inputs[3];
    for (int i = 0; i < 3; ++i) {
      TROUPE_ASSIGN_OR_RETURN(inputs[i],
                              Repeated(context, context.input(i), shape));
      if (i == 0) continue;
      TROUPE_ASSIGN_OR_RETURN(inputs[i], AsIndices(context, inputs[i]));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    for (int64_t i = 0; i < output->size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          output->data<std::string>()[i],
          Cut(inputs[0].data<std::string>()[i], inputs[1].data<int64_t>()[i],
              inputs[2].data<int64_t>()[i]));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string> Cut(absl::string_view text, int64_t position,
                                  int64_t length) const {
    const int64_t size = unit_.Length(text);
    if (position < -size || position > size) {
      return InvalidArgument("pos ", position,
                             " is out of range for a string of length ", size);
    }
    if (length < 0) length = unit_.is_byte() ? size : 0;
    text.remove_prefix(
        unit_.Bytes(text, position < 0 ? position + size : position));
    return std::string(text.substr(0, unit_.Bytes(text, length)));
  }

  const TextUnit unit_;
};

absl::Status StringStrip(KernelContext& context) {
  return MapStrings<std::string>(
      context, [](const std::string& text, std::string& result) {
        result = std::string(absl::StripAsciiWhitespace(text));
      });
}

// Splits each string of a vector into one row of a sparse matrix.
class SplitKernel : public Kernel {
 public:
  SplitKernel(KernelSetup& setup, bool as_python)
      : as_python_(as_python),
        skip_empty_(setup.attrs.Bool("skip_empty")),
        max_splits_(as_python ? setup.attrs.Int("maxsplit") : -1) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(input, 1, "input"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "the separator"));
    const auto& separator = context.input(1).scalar<std::string>();
    int64_t total = 0;
    int64_t widest = 0;
    for (const std::string& text : input.flat<std::string>()) {
      int64_t count = 0;
      Split(text, separator, [&](absl::string_view) { ++count; });
      total += count;
      widest = std::max(widest, count);
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * indices,
                            context.AllocateOutput(0, {total, 2}));
    TROUPE_ASSIGN_OR_RETURN(Tensor * values,
                            context.AllocateOutput(1, {total}));
    int64_t* index = indices->data<int64_t>();
    std::string* value = values->data<std::string>();
    for (int64_t row = 0; row < input.size(); ++row) {
      int64_t column = 0;
      Split(input.data<std::string>()[row], separator,
            [&](absl::string_view token) {
              *index++ = row;
              *index++ = column++;
              value++->assign(token.data(), token.size());
            });
    }
    return SetIntVectorOutput(context, 2, {input.size(), widest});
  }

 private:
  using Visitor = absl::FunctionRef<void(absl::string_view)>;

  void Split(absl::string_view text, absl::string_view separator,
             Visitor visit) const {
    if (as_python_) return SplitAsPython(text, separator, visit);
    if (text.empty()) return;
    for (absl::string_view token :
         absl::StrSplit(text, absl::ByAnyChar(separator))) {
      if (!token.empty() || !skip_empty_) visit(token);
    }
  }

  // An empty separator stands for any run of white space.
  void SplitAsPython(absl::string_view text, absl::string_view separator,
                     Visitor visit) const {
    const bool at_spaces = separator.empty();
    if (at_spaces && max_splits_ != 0)
      text = absl::StripLeadingAsciiWhitespace(text);
    for (int64_t splits = 0; splits != max_splits_; ++splits) {
      if (at_spaces && text.empty()) return;
      const size_t end =
          at_spaces ? std::min(text.find_first_of(" \t\n\v\f\r"), text.size())
                    : text.find(separator);
      if (end == absl::string_view::npos) break;
      visit(text.substr(0, end));
      text.remove_prefix(end + separator.size());
      if (at_spaces) text = absl::StripLeadingAsciiWhitespace(text);
    }
    visit(text);
  }

  const bool as_python_;
  const bool skip_empty_;
  const int64_t max_splits_;
};

// Matches, or replaces if its output is a string. The pattern and the rewrite
// are attributes in the static ops and inputs in the others.
class RegexKernel : public Kernel {
 public:
  explicit RegexKernel(KernelSetup& setup)
      : replace_all_(setup.attrs.Bool("replace_global")),
        rewrite_(setup.attrs.String("rewrite")) {
    setup.Fail(Compile(setup.attrs.String("pattern")));
  }

  absl::Status Compute(KernelContext& context) override {
    for (int i = 1; i < context.num_inputs(); ++i) {
      TROUPE_RETURN_IF_ERROR(
          ExpectRank(context.input(i), 0, i == 1 ? "pattern" : "rewrite"));
    }
    if (context.num_inputs() > 1) {
      TROUPE_RETURN_IF_ERROR(Compile(context.input(1).scalar<std::string>()));
    }
    if (context.num_inputs() > 2)
      rewrite_ = context.input(2).scalar<std::string>();
    if (context.output_type(0) == DType::kBool) {
      return MapStrings<bool>(context,
                              [&](const std::string& text, bool& matches) {
                                matches = RE2::FullMatch(text, *regex_);
                              });
    }
    return MapStrings<std::string>(
        context, [&](const std::string& text, std::string& result) {
          // Each place can match once, and each "\N" can repeat the whole text.
          const double most = (static_cast<double>(text.size()) + 1) *
                              (static_cast<double>(rewrite_.size()) + 1) * 2;
          if (most > static_cast<double>(RoomForString(context.output(0)))) {
            TROUPE_RETURN_IF_ERROR(
                CheckRoomForString(context.output(0), RewrittenLength(text)));
          }
          Replace(result = text, rewrite_);
          return absl::OkStatus();
        });
  }

 private:
  // Returns the number of matches.
  int64_t Replace(std::string& text, const std::string& rewrite) const {
    return replace_all_ ? RE2::GlobalReplace(&text, *regex_, rewrite)
                        : int{RE2::Replace(&text, *regex_, rewrite)};
  }

  // Measures the result through rewrites that cannot make the text longer.
  int64_t RewrittenLength(const std::string& text) const {
    if (RE2::MaxSubmatch(rewrite_) > regex_->NumberOfCapturingGroups())
      return std::ssize(text);  // RE2 then replaces nothing.
    int64_t literals = 0;
    std::map<char, int64_t> uses;  // By the digit of a group.
    for (size_t i = 0; i < rewrite_.size(); ++i) {
      if (rewrite_[i] == '\\' && absl::ascii_isdigit(rewrite_[++i])) {
        ++uses[rewrite_[i]];
      } else {
        ++literals;
      }
    }
    std::string trial = text;
    const int64_t matches = Replace(trial, "");
    const int64_t unmatched = std::ssize(trial);
    int64_t length = unmatched + matches * literals;
    for (const auto& [digit, count] : uses) {
      Replace(trial = text, {'\\', digit});
      length += count * (std::ssize(trial) - unmatched);
    }
    return length;
  }

  absl::Status Compile(const std::string& pattern) {
    if (regex_ == nullptr || regex_->pattern() != pattern) {
      regex_ = std::make_unique<RE2>(pattern, RE2::Quiet);
    }
    if (regex_->ok()) return absl::OkStatus();
    return InvalidArgument("invalid pattern '", pattern,
                           "': ", regex_->error());
  }

  const bool replace_all_;
  std::string rewrite_;
  std::unique_ptr<RE2> regex_;
};

}  // namespace

void AddEditKernels(KernelRegistry& kernels) {
  for (const char* op : {"RegexFullMatch", "RegexReplace",
                         "StaticRegexFullMatch", "StaticRegexReplace"}) {
    kernels.Add(op, KernelOf<RegexKernel>());
  }
  kernels.Add("StringLength", KernelOf<StringLengthKernel>());
  kernels.Add("StringSplit", KernelOf<SplitKernel>(false));
  kernels.Add("StringSplitV2", KernelOf<SplitKernel>(true));
  kernels.Add("StringStrip", StringStrip);
  kernels.Add("Substr", KernelOf<SubstrKernel>());
}

}  // namespace troupe
