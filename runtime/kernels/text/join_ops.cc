// Ops that build strings out of others.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "runtime/device/string_memory.h"
#include "runtime/kernels/array/rows.h"
#include "runtime/kernels/array/strided_copy.h"
#include "runtime/kernels/array/tensor_text.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/text/text_kernels.h"

namespace troupe {
namespace {

// The pieces of a string that joins `parts` others, which go in the even
// places.
std::vector<absl::string_view> Separators(int64_t parts,
                                          absl::string_view separator) {
  return std::vector<absl::string_view>(std::max<int64_t>(2 * parts - 1, 0),
                                        separator);
}

class StringJoinKernel : public Kernel {
 public:
  explicit StringJoinKernel(KernelSetup& setup)
      : separator_(setup.attrs.String("separator")) {}

  absl::Status Compute(KernelContext& context) override {
    Shape shape;
    for (int i = 0; i < context.num_inputs(); ++i) {
      const Tensor& input = context.input(i);
      if (input.rank() == 0) continue;
      if (shape.empty()) shape = input.shape();
      TROUPE_RETURN_IF_ERROR(ExpectShape(input, shape, "each input"));
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    std::vector<absl::string_view> pieces =
        Separators(context.num_inputs(), separator_);
    return SetStrings(*output, [&](StringSetter set) {
      for (int64_t at = 0; at < output->size(); ++at) {
        for (int i = 0; i < context.num_inputs(); ++i) {
          const Tensor& input = context.input(i);
          pieces[2 * i] = input.data<std::string>()[input.rank() == 0 ? 0 : at];
        }
        set(at, pieces);
      }
    });
  }

 private:
  const std::string separator_;
};

// The axis that is named first varies fastest within a joined string.
class ReduceJoinKernel : public Kernel {
 public:
  explicit ReduceJoinKernel(KernelSetup& setup)
      : keep_dims_(setup.attrs.Bool("keep_dims")),
        separator_(setup.attrs.String("separator")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    Shape reduced;
    for (int32_t given : context.input(1).flat<int32_t>()) {
      const absl::StatusOr<int> normalized = NormalizeAxis(given, input.rank());
      if (!normalized.ok())
        return absl::OutOfRangeError(normalized.status().message());
      const int axis = *normalized;
      if (std::count(reduced.begin(), reduced.end(), axis) > 0) {
        return InvalidArgument("axis ", axis, " is given more than once");
      }
      reduced.insert(reduced.begin(), axis);
    }
    Shape order;
    Shape shape;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool is_kept =
          std::count(reduced.begin(), reduced.end(), axis) == 0;
      if (is_kept) order.push_back(axis);
      if (is_kept || keep_dims_) shape.push_back(is_kept ? input.dim(axis) : 1);
    }
    order.insert(order.end(), reduced.begin(), reduced.end());
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    if (input.size() == 0) return absl::OkStatus();

    const Shape strides = DenseLayout(input.shape()).strides;
    const int64_t parts = input.size() / output->size();
    std::vector<absl::string_view> pieces = Separators(parts, separator_);
    return SetStrings(*output, [&](StringSetter set) {
      for (int64_t i = 0; i < input.size(); ++i) {
        int64_t offset = 0;
        int64_t rest = i;
        for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
          offset += rest % input.shape()[*axis] * strides[*axis];
          rest /= input.shape()[*axis];
        }
        pieces[i % parts * 2] = input.data<std::string>()[offset];
        if (i % parts == parts - 1) set(i / parts, pieces);
      }
    });
  }

 private:
  const bool keep_dims_;
  const std::string separator_;
};

// As in TensorFlow, no separator follows the empty strings that start a
// segment.
class SegmentJoinKernel final : public Kernel {
 public:
  explicit SegmentJoinKernel(KernelSetup& setup)
      : separator_(setup.attrs.String("separator")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& input = context.input(0);
    TROUPE_ASSIGN_OR_RETURN(const Tensor ids,
                            AsIndices(context, context.input(1)));
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "num_segments"));
    TROUPE_ASSIGN_OR_RETURN(const int64_t segments,
                            ReadInt(context.input(2), "num_segments"));
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(ids, 1, "segment_ids"));
    TROUPE_RETURN_IF_ERROR(ExpectRankAtLeast(input, ids.rank(), "inputs"));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(ids, absl::MakeConstSpan(input.shape()).first(ids.rank()),
                    "segment_ids"));
    TROUPE_RETURN_IF_ERROR(
        CheckIndices(ids.flat<int64_t>(), segments, "segment_ids"));
    Shape shape = {segments};
    AppendDims(input.shape(), ids.rank(), input.rank(), shape);
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, shape));
    if (output->size() == 0) return absl::OkStatus();

    // Each segment's rows, as a linked list in rising order.
    TROUPE_ASSIGN_OR_RETURN(Tensor firsts,
                            IndexVector(context, segments, kNoRow));
    TROUPE_ASSIGN_OR_RETURN(Tensor nexts, IndexVector(context, ids.size()));
    for (int64_t row = ids.size(); row-- > 0;) {
      nexts.data<int64_t>()[row] =
          std::exchange(firsts.data<int64_t>()[ids.data<int64_t>()[row]], row);
    }
    const int64_t width = output->size() / segments;
    std::vector<absl::string_view> pieces;
    for (int64_t at = 0; at < output->size(); ++at) {
      pieces.clear();
      for (int64_t row = firsts.data<int64_t>()[at / width]; row != kNoRow;
           row = nexts.data<int64_t>()[row]) {
        const std::string& text =
            input.data<std::string>()[row * width + at % width];
        if (!pieces.empty()) pieces.emplace_back(separator_);
        if (!pieces.empty() || !text.empty()) pieces.emplace_back(text);
      }
      TROUPE_RETURN_IF_ERROR(SetString(*output, at, pieces));
    }
    return absl::OkStatus();
  }

 private:
  const std::string separator_;
};

class StringFormatKernel : public Kernel {
 public:
  explicit StringFormatKernel(KernelSetup& setup)
      : pieces_(absl::StrSplit(setup.attrs.String("template"),
                               setup.attrs.String("placeholder"))),
        summarize_(setup.attrs.Int("summarize")) {
    if (pieces_.size() != setup.input_types.size() + 1) {
      setup.Fail(
          InvalidArgument("the template needs one placeholder for each of ",
                          setup.input_types.size(), " inputs"));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(Tensor * output, context.AllocateOutput(0, {}));
    std::string text = pieces_[0];
    const int64_t room = RoomForString(*output);
    for (int i = 0; i < context.num_inputs(); ++i) {
      if (!AppendNestedText(context.input(i), summarize_, room, text)) {
        return ResourceExhausted("out of memory for a text of more than ", room,
                                 " bytes; lower `summarize`");
      }
      text += pieces_[i + 1];
    }
    return SetString(*output, 0, {text});
  }

 private:
  const std::vector<std::string> pieces_;
  const int64_t summarize_;
};

// ShardedFilename, and ShardedFilespec, which has no shard number.
absl::Status ShardedName(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(i), 0, "each input"));
  }
  const auto digits = [&](int input) {
    return absl::StrFormat("%05d", context.input(input).scalar<int32_t>());
  };
  const int last = context.num_inputs() - 1;
  return context.SetScalarOutput(
      0, absl::StrCat(context.input(0).scalar<std::string>(), "-",
                      last == 2 ? digits(1) : "?????", "-of-", digits(last)));
}

class NGramsKernel : public Kernel {
 public:
  explicit NGramsKernel(KernelSetup& setup)
      : separator_(setup.attrs.String("separator")),
        left_pad_(setup.attrs.String("left_pad")),
        right_pad_(setup.attrs.String("right_pad")),
        widths_(setup.attrs.Ints("ngram_widths")),
        pad_width_(setup.attrs.Int("pad_width")),
        keep_short_(setup.attrs.Bool("preserve_short_sequences")) {
    for (int64_t width : widths_) {
      if (width < 1 || width > kMaxWidth) {
        setup.Fail(InvalidArgument("ngram width ", width, " is not in [1, ",
                                   kMaxWidth, "]"));
      }
    }
    if (pad_width_ > kMaxWidth) {
      setup.Fail(InvalidArgument("pad_width is over ", kMaxWidth));
    }
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& data = context.input(0);
    TROUPE_RETURN_IF_ERROR(ExpectRank(data, 1, "data"));
    TROUPE_ASSIGN_OR_RETURN(
        const Tensor splits,
        ReadRowSplits(context, context.input(1), data.size()));
    if (splits.flat<int64_t>().back() != data.size()) {
      return InvalidArgument("data_splits must end at ", data.size());
    }
    const auto tokens = [&](int64_t row) {
      const int64_t* bounds = splits.data<int64_t>() + row;
      return data.flat<std::string>().subspan(bounds[0], bounds[1] - bounds[0]);
    };
    TROUPE_ASSIGN_OR_RETURN(Tensor ends, IndexVector(context, splits.size()));
    const int64_t rows = data.size() == 0 ? 0 : splits.size() - 1;
    int64_t total = 0;
    for (int64_t row = 0; row < rows; ++row) {
      ForEachNGram(std::ssize(tokens(row)), [&](int64_t, int64_t) { ++total; });
      ends.data<int64_t>()[row + 1] = total;
    }
    TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                            context.AllocateOutput(0, {total}));
    TROUPE_RETURN_IF_ERROR(SetStrings(*output, [&](StringSetter set) {
      std::vector<absl::string_view> pieces;
      int64_t next = 0;
      for (int64_t row = 0; row < rows; ++row) {
        ForEachNGram(std::ssize(tokens(row)), [&](int64_t begin, int64_t end) {
          ListPieces(tokens(row), begin, end, pieces);
          set(next++, pieces);
        });
      }
    }));
    return SetIntVectorOutput(context, 1, ends.flat<int64_t>());
  }

 private:
  static constexpr int64_t kMaxWidth = 1024;

  // Visits each range of tokens. Padding lies outside [0, length).
  void ForEachNGram(int64_t length,
                    absl::FunctionRef<void(int64_t, int64_t)> visit) const {
    bool found = false;
    for (int64_t width : widths_) {
      const int64_t pad =
          pad_width_ < 0 ? width - 1 : std::min(pad_width_, width - 1);
      for (int64_t begin = -pad; begin + width <= length + pad; ++begin) {
        visit(begin, begin + width);
        found = true;
      }
    }
    if (!found && keep_short_ && length > 0) {
      const int64_t pad = std::max<int64_t>(pad_width_, 0);
      visit(-pad, length + pad);
    }
  }

  void ListPieces(absl::Span<const std::string> tokens, int64_t begin,
                  int64_t end, std::vector<absl::string_view>& pieces) const {
    pieces.clear();
    for (int64_t i = begin; i < end; ++i) {
      if (i > begin) pieces.emplace_back(separator_);
      pieces.emplace_back(i < 0                    ? left_pad_
                          : i < std::ssize(tokens) ? tokens[i]
                                                   : right_pad_);
    }
  }

  const std::string separator_;
  const std::string left_pad_;
  const std::string right_pad_;
  const std::vector<int64_t> widths_;
  const int64_t pad_width_;
  const bool keep_short_;
};

}  // namespace

void AddJoinKernels(KernelRegistry& kernels) {
  kernels.Add("ReduceJoin", KernelOf<ReduceJoinKernel>());
  kernels.Add("ShardedFilename", ShardedName);
  kernels.Add("ShardedFilespec", ShardedName);
  kernels.Add("StringFormat", KernelOf<StringFormatKernel>());
  kernels.Add("StringJoin", KernelOf<StringJoinKernel>());
  kernels.Add("StringNGrams", KernelOf<NGramsKernel>());
  kernels.Add("UnsortedSegmentJoin", KernelOf<SegmentJoinKernel>());
}

}  // namespace troupe
