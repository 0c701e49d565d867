// Connectionist temporal classification. Logits are [time, batch, class], and
// one class, usually the last, is the blank.
#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/kernels/common/arguments.h"
#include "runtime/kernels/common/converted.h"
#include "runtime/kernels/nn/nn_kernels.h"

namespace troupe {
namespace {

using LabelSequence = std::vector<int64_t>;

// Probabilities are kept as logarithms.
constexpr double kNever = -INFINITY;

double Either(double a, double b) {
  if (a == kNever || b == kNever) return std::max(a, b);
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

struct Frames {
  // With `normalize`, each frame's logits become its probabilities.
  static absl::StatusOr<Frames> Read(const KernelContext& context,
                                     bool normalize) {
    const Tensor& logits = context.input(0);
    const Tensor& lengths = context.input(context.num_inputs() - 1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(logits, 3, "inputs"));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(lengths, {logits.dim(1)}, "sequence_length"));
    if (logits.size() == 0)
      return InvalidArgument("inputs must not be empty, but has shape ",
                             logits.shape());
    for (const int32_t length : lengths.flat<int32_t>()) {
      if (length < 0 || length > logits.dim(0))
        return InvalidArgument("a sequence_length of ", length,
                               " is not within [0, ", logits.dim(0), "]");
    }
    Frames frames = {{}, lengths.data<int32_t>(), logits.dim(1), logits.dim(2)};
    TROUPE_ASSIGN_OR_RETURN(frames.scores,
                            context.Allocate(DType::kDouble, logits.shape()));
    TROUPE_RETURN_IF_ERROR(ConvertElements(logits, frames.scores));
    for (int64_t start = 0; normalize && start < logits.size();
         start += frames.classes) {
      const auto frame =
          frames.scores.flat<double>().subspan(start, frames.classes);
      double total = kNever;
      for (const double logit : frame) total = Either(total, logit);
      for (double& logit : frame) logit -= total;
    }
    return frames;
  }

  int64_t Offset(int64_t time, int64_t row) const {
    return (time * rows + row) * classes;
  }
  const double* At(int64_t time, int64_t row) const {
    return scores.data<double>() + Offset(time, row);
  }

  Tensor scores;
  const int32_t* lengths;
  int64_t rows;
  int64_t classes;
};

class Loss final : public Kernel {
 public:
  explicit Loss(KernelSetup& setup)
      : collapses_labels_(setup.attrs.Bool("preprocess_collapse_repeated")),
        merges_(setup.attrs.Bool("ctc_merge_repeated")),
        skips_long_labels_(
            setup.attrs.Bool("ignore_longer_outputs_than_inputs")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Read(context, true));
    TROUPE_ASSIGN_OR_RETURN(const std::vector<LabelSequence> paths,
                            ReadPaths(context, frames));
    TROUPE_ASSIGN_OR_RETURN(Tensor losses,
                            context.Allocate(DType::kDouble, {frames.rows}));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor gradient,
        context.Allocate(DType::kDouble, frames.scores.shape()));
    SetZero(losses);
    SetZero(gradient);
    for (int64_t row = 0; row < frames.rows; ++row) {
      TROUPE_RETURN_IF_ERROR(context.stop().Check());
      const int64_t labels = std::ssize(paths[row]) / 2;
      if (frames.lengths[row] == 0 ||
          (labels > frames.lengths[row] && skips_long_labels_))
        continue;
      if (labels > frames.lengths[row])
        return InvalidArgument("row ", row, " has ", labels,
                               " labels, but only ", frames.lengths[row],
                               " frames");
      TROUPE_ASSIGN_OR_RETURN(
          losses.data<double>()[row],
          Align(context, frames, row, paths[row], gradient));
    }
    TROUPE_RETURN_IF_ERROR(SetConvertedOutput(context, 0, losses));
    return SetConvertedOutput(context, 1, gradient);
  }

 private:
  // Each row's labels, with a blank before, between and after them.
  absl::StatusOr<std::vector<LabelSequence>> ReadPaths(
      const KernelContext& context, const Frames& frames) const {
    const Tensor& labels = context.input(2);
    TROUPE_RETURN_IF_ERROR(ExpectRank(labels, 1, "labels_values"));
    TROUPE_RETURN_IF_ERROR(
        ExpectShape(context.input(1), {labels.size(), 2}, "labels_indices"));
    const int64_t blank = frames.classes - 1;
    std::vector<LabelSequence> paths(frames.rows, {blank});
    std::vector<bool> ended(frames.rows);  // By a blank, which pads.
    for (int64_t i = 0; i < labels.size(); ++i) {
      const int64_t row = context.input(1).data<int64_t>()[2 * i];
      const int64_t label = labels.data<int32_t>()[i];
      if (row < 0 || row >= frames.rows)
        return InvalidArgument("labels_indices names row ", row, " of ",
                               frames.rows);
      if (label < 0 || (ended[row] && label < blank))
        return InvalidArgument("the labels of row ", row, " must lie in [0, ",
                               blank, ")");
      LabelSequence& path = paths[row];
      ended[row] = label >= blank;
      if (!ended[row] &&
          !(collapses_labels_ && path.size() > 1 && path.end()[-2] == label))
        path.insert(path.end(), {label, blank});
    }
    return paths;
  }

  // Whether an alignment may go `stride` places along `path` in one frame, to
  // `to`. Even places are blanks.
  bool MayStep(const LabelSequence& path, int64_t to, int stride) const {
    if (to < stride || to >= std::ssize(path)) return false;
    if (stride == 0) return merges_ || to % 2 == 0;
    return stride == 1 ||
           (to % 2 == 1 && !(merges_ && path[to] == path[to - 2]));
  }

  // The forward-backward algorithm. Returns the loss.
  absl::StatusOr<double> Align(const KernelContext& context,
                               const Frames& frames, int64_t row,
                               const LabelSequence& path,
                               Tensor& gradient) const {
    const int64_t length = frames.lengths[row];
    const int64_t places = std::ssize(path);
    TROUPE_ASSIGN_OR_RETURN(Tensor table,
                            context.Allocate(DType::kDouble, {length, places}));
    double* forward = table.data<double>();
    for (int64_t time = 0; time < length; ++time) {
      for (int64_t place = 0; place < places; ++place) {
        double before = time == 0 && place < 2 ? 0 : kNever;
        for (int stride = 0; time > 0 && stride < 3; ++stride) {
          if (MayStep(path, place, stride))
            before =
                Either(before, forward[(time - 1) * places + place - stride]);
        }
        forward[time * places + place] =
            before + frames.At(time, row)[path[place]];
      }
    }
    const double* last = forward + table.size() - 1;
    const double total = places > 1 ? Either(last[0], last[-1]) : last[0];
    std::vector<double> backward(places, kNever);
    std::fill(backward.end() - std::min<int64_t>(places, 2), backward.end(), 0);
    for (int64_t time = length - 1; time >= 0; --time) {
      const double* frame = frames.At(time, row);
      double* slope = gradient.data<double>() + frames.Offset(time, row);
      for (int64_t label = 0; label < frames.classes; ++label)
        slope[label] = std::exp(frame[label]);
      for (int64_t place = 0; total != kNever && place < places; ++place) {
        slope[path[place]] -=
            std::exp(forward[time * places + place] + backward[place] - total);
        double after = kNever;
        for (int stride = 0; stride < 3; ++stride) {
          if (MayStep(path, place + stride, stride))
            after = Either(
                after, backward[place + stride] + frame[path[place + stride]]);
        }
        backward[place] = after;
      }
    }
    return -total;
  }

  const bool collapses_labels_;
  const bool merges_;
  const bool skips_long_labels_;
};

// Sets the indices, values and shape of the `rank`th best decodings, of
// `ranks`.
absl::Status SetDecodings(KernelContext& context, int rank, int ranks,
                          const std::vector<LabelSequence>& decodings) {
  LabelSequence indices;
  LabelSequence values;
  int64_t longest = 0;
  for (int64_t row = 0; row < std::ssize(decodings); ++row) {
    longest = std::max<int64_t>(longest, std::ssize(decodings[row]));
    for (int64_t i = 0; i < std::ssize(decodings[row]); ++i)
      indices.insert(indices.end(), {row, i});
    values.insert(values.end(), decodings[row].begin(), decodings[row].end());
  }
  TROUPE_RETURN_IF_ERROR(
      SetIntOutput(context, rank, {std::ssize(values), 2}, indices));
  TROUPE_RETURN_IF_ERROR(SetIntVectorOutput(context, ranks + rank, values));
  return SetIntVectorOutput(context, 2 * ranks + rank,
                            {std::ssize(decodings), longest});
}

class GreedyDecoder final : public Kernel {
 public:
  explicit GreedyDecoder(KernelSetup& setup)
      : merges_(setup.attrs.Bool("merge_repeated")),
        blank_(setup.attrs.Int("blank_index")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Read(context, false));
    const int64_t blank = blank_ < 0 ? blank_ + frames.classes : blank_;
    if (blank < 0 || blank >= frames.classes)
      return InvalidArgument("blank_index ", blank_, " is not one of ",
                             frames.classes, " classes");
    TROUPE_ASSIGN_OR_RETURN(Tensor costs,
                            context.Allocate(DType::kDouble, {frames.rows, 1}));
    SetZero(costs);
    std::vector<LabelSequence> decodings(frames.rows);
    for (int64_t row = 0; row < frames.rows; ++row) {
      int64_t previous = blank;
      for (int64_t time = 0; time < frames.lengths[row]; ++time) {
        const double* frame = frames.At(time, row);
        const int64_t label =
            std::max_element(frame, frame + frames.classes) - frame;
        costs.data<double>()[row] -= frame[label];
        if (label != blank && !(merges_ && label == previous))
          decodings[row].push_back(label);
        previous = label;
      }
    }
    TROUPE_RETURN_IF_ERROR(SetDecodings(context, 0, 1, decodings));
    return SetConvertedOutput(context, 3, costs);
  }

 private:
  const bool merges_;
  const int64_t blank_;
};

// The likeliest labellings of the frames so far.
class Beam {
 public:
  // A labelling is its last label and the number of the labelling before that.
  // The empty one is number 0.
  using Link = std::pair<int64_t, int64_t>;

  struct Entry {
    Link link = {-1, -1};
    double ends_in_blank = kNever;
    double ends_in_label = kNever;
    double total = kNever;
    int64_t number = 0;
  };

  explicit Beam(int64_t width) : width_(width) {}

  // The likeliest first.
  const std::vector<Entry>& entries() const { return entries_; }

  void Advance(const double* frame, int64_t blank) {
    std::vector<Entry> next;
    absl::flat_hash_map<Link, size_t> kept;
    for (const Entry& entry : entries_) {
      kept[entry.link] = next.size();
      next.push_back({entry.link, entry.total + frame[blank],
                      entry.number == 0
                          ? kNever
                          : entry.ends_in_label + frame[entry.link.first]});
    }
    for (const Entry& entry : entries_) {
      for (int64_t label = 0; label < blank; ++label) {
        const Link link = {label, entry.number};
        const auto known = kept.find(link);
        double& score = (known != kept.end() ? next[known->second]
                                             : next.emplace_back(Entry{link}))
                            .ends_in_label;
        score = Either(score, frame[label] + (label == entry.link.first
                                                  ? entry.ends_in_blank
                                                  : entry.total));
      }
    }
    for (Entry& entry : next)
      entry.total = Either(entry.ends_in_blank, entry.ends_in_label);
    std::erase_if(next,
                  [](const Entry& entry) { return !(entry.total > kNever); });
    const auto end = next.begin() + std::min<int64_t>(width_, std::ssize(next));
    std::partial_sort(
        next.begin(), end, next.end(),
        [](const Entry& a, const Entry& b) { return a.total > b.total; });
    entries_.assign(next.begin(), end);
    for (Entry& entry : entries_) {
      entry.number =
          numbers_.try_emplace(entry.link, links_.size()).first->second;
      if (entry.number == std::ssize(links_)) links_.push_back(entry.link);
    }
  }

  LabelSequence LabelsOf(const Entry& entry) const {
    LabelSequence labels;
    for (int64_t number = entry.number; number != 0;
         number = links_[number].second)
      labels.push_back(links_[number].first);
    std::ranges::reverse(labels);
    return labels;
  }

 private:
  const int64_t width_;
  std::vector<Entry> entries_ = {{.ends_in_blank = 0, .total = 0}};
  std::vector<Link> links_ = {entries_[0].link};  // By number.
  absl::flat_hash_map<Link, int64_t> numbers_ = {{links_[0], 0}};
};

class BeamSearchDecoder final : public Kernel {
 public:
  explicit BeamSearchDecoder(KernelSetup& setup)
      : width_(setup.attrs.Int("beam_width")),
        merges_(setup.attrs.Bool("merge_repeated")) {}

  absl::Status Compute(KernelContext& context) override {
    TROUPE_ASSIGN_OR_RETURN(const Frames frames, Frames::Read(context, true));
    if (width_ > kMaxEntries / std::max(frames.classes, frames.scores.dim(0)))
      return InvalidArgument(
          "beam_width ", width_,
          ", times the classes or the frames, must be at most ", kMaxEntries);
    const int ranks = context.num_outputs() / 3;
    TROUPE_ASSIGN_OR_RETURN(
        Tensor scores, context.Allocate(DType::kDouble, {frames.rows, ranks}));
    std::vector<std::vector<LabelSequence>> decodings(ranks);
    for (int64_t row = 0; row < frames.rows; ++row) {
      Beam beam(width_);
      for (int64_t time = 0; time < frames.lengths[row]; ++time) {
        TROUPE_RETURN_IF_ERROR(context.stop().Check());
        beam.Advance(frames.At(time, row), frames.classes - 1);
      }
      if (std::ssize(beam.entries()) < ranks)
        return InvalidArgument("row ", row, " has ", beam.entries().size(),
                               " paths, fewer than top_paths");
      for (int rank = 0; rank < ranks; ++rank) {
        LabelSequence& labels =
            decodings[rank].emplace_back(beam.LabelsOf(beam.entries()[rank]));
        if (merges_)
          labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
        scores.data<double>()[row * ranks + rank] = beam.entries()[rank].total;
      }
    }
    for (int rank = 0; rank < ranks; ++rank)
      TROUPE_RETURN_IF_ERROR(
          SetDecodings(context, rank, ranks, decodings[rank]));
    return SetConvertedOutput(context, 3 * ranks, scores);
  }

 private:
  static constexpr int64_t kMaxEntries = 1 << 23;

  const int64_t width_;
  const bool merges_;
};

}  // namespace

void AddCtcKernels(KernelRegistry& kernels) {
  kernels.Add("CTCBeamSearchDecoder", KernelOf<BeamSearchDecoder>());
  kernels.Add("CTCGreedyDecoder", KernelOf<GreedyDecoder>());
  kernels.Add("CTCLoss", KernelOf<Loss>());
}

}  // namespace troupe
