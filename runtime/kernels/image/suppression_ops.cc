// Non-maximum suppression: choosing the best of overlapping boxes.
#include <algorithm>
#include <cmath>
#include <vector>

#include "runtime/kernels/common/dispatch.h"
#include "runtime/kernels/common/widen.h"
#include "runtime/kernels/image/image_kernels.h"
#include "runtime/kernels/image/pixels.h"

namespace troupe {
namespace {

// Boxes are (y, x) of two opposite corners.
float IntersectionOverUnion(const float* a, const float* b) {
  const auto area = [](const float* box) {
    return std::abs((box[2] - box[0]) * (box[3] - box[1]));
  };
  const auto overlap = [&](int axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    return std::max(std::min(a_high, b_high) - std::max(a_low, b_low), 0.0F);
  };
  if (area(a) <= 0 || area(b) <= 0) return 0;
  const float shared = overlap(0) * overlap(1);
  return shared / (area(a) + area(b) - shared);
}

struct Candidate {
  // The better is the greater; of equal scores, the earlier box.
  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score : box > other.box;
  }

  int32_t box;
  float score;
  int32_t compared = 0;  // How many chosen boxes its score has allowed for.
};

struct Criteria {
  int64_t limit = 0;
  float overlap_threshold = 0;
  float score_threshold = -INFINITY;
  float sigma = 0;  // If positive, overlap lowers a score instead.
};

// Fills `chosen`, best first, and returns how many there are. It has room for
// twice the `count` boxes.
template <typename Score, typename Overlap>
absl::StatusOr<int32_t> Choose(const KernelContext& context,
                               const Criteria& criteria, int64_t count,
                               const Score& score_of, const Overlap& overlap_of,
                               Candidate* chosen) {
  Candidate* const heap = chosen + count;
  Candidate* heap_end = heap;
  const auto offer = [&](Candidate candidate) {
    if (!(candidate.score > criteria.score_threshold)) return;
    *heap_end++ = candidate;
    std::push_heap(heap, heap_end);
  };
  for (int32_t box = 0; box < count; ++box) offer({box, score_of(box)});
  int32_t found = 0;
  for (int64_t round = 1; found < criteria.limit && heap_end != heap; ++round) {
    if (round % 256 == 0) TROUPE_RETURN_IF_ERROR(context.stop().Check());
    std::pop_heap(heap, heap_end);
    Candidate best = *--heap_end;
    const float previous = best.score;
    for (int32_t i = found;
         i > best.compared && best.score > criteria.score_threshold; --i) {
      const float overlap = overlap_of(best.box, chosen[i - 1].box);
      if (criteria.sigma > 0) {
        best.score *= std::exp(-0.5F / criteria.sigma * overlap * overlap);
      } else if (overlap > criteria.overlap_threshold) {
        best.score = -INFINITY;
      }
    }
    best.compared = found;
    if (best.score == previous) {
      chosen[found++] = best;
    } else {
      offer(best);
    }
  }
  return found;
}

class SuppressionKernel final : public Kernel {
 public:
  explicit SuppressionKernel(KernelSetup& setup)
      : given_overlaps_(setup.op.ends_with("WithOverlaps")),
        pads_(setup.attrs.Bool("pad_to_max_output_size")),
        threshold_attribute_(setup.attrs.Float("iou_threshold")) {
    if (setup.input_types[0] != DType::kFloat)
      setup.Fail(UnsupportedType(setup.input_types[0]));
  }

  absl::Status Compute(KernelContext& context) override {
    const Tensor& scores = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(scores, 1, "scores"));
    const int64_t count = scores.size();
    if (count > INT32_MAX)
      return InvalidArgument("there are too many boxes: ", count);
    TROUPE_RETURN_IF_ERROR(ExpectShape(context.input(0),
                                       {count, given_overlaps_ ? count : 4},
                                       given_overlaps_ ? "overlaps" : "boxes"));
    TROUPE_ASSIGN_OR_RETURN(const Criteria criteria, ReadCriteria(context));
    TROUPE_ASSIGN_OR_RETURN(
        Tensor memory,
        context.Allocate(DType::kUint8, {2, count, sizeof(Candidate)}));
    Candidate* chosen = memory.data<Candidate>();
    const auto score_of = [&](int64_t box) {
      return scores.data<float>()[box];
    };
    const auto overlap_of = [&](int64_t a, int64_t b) {
      return Overlap(context.input(0), a, b);
    };
    TROUPE_ASSIGN_OR_RETURN(
        const int32_t found,
        Choose(context, criteria, count, score_of, overlap_of, chosen));

    // The outputs are the indices, then perhaps the scores, then perhaps a
    // count.
    const bool has_scores = context.num_outputs() == 3;
    for (int output = 0; output < (has_scores ? 2 : 1); ++output) {
      TROUPE_ASSIGN_OR_RETURN(
          Tensor * list,
          context.AllocateOutput(output, {pads_ ? criteria.limit : found}));
      SetZero(*list);
    }
    for (int32_t i = 0; i < found; ++i) {
      context.output(0).data<int32_t>()[i] = chosen[i].box;
      if (has_scores) context.output(1).data<float>()[i] = chosen[i].score;
    }
    return context.num_outputs() == 1
               ? absl::OkStatus()
               : context.SetScalarOutput(context.num_outputs() - 1, found);
  }

 private:
  // Each version of the op adds an input.
  absl::StatusOr<Criteria> ReadCriteria(const KernelContext& context) const {
    Criteria criteria{.overlap_threshold = threshold_attribute_};
    TROUPE_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "max_output_size"));
    criteria.limit = context.input(2).scalar<int32_t>();
    float* const settings[] = {&criteria.overlap_threshold,
                               &criteria.score_threshold, &criteria.sigma};
    for (int i = 3; i < context.num_inputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(
          *settings[i - 3],
          ReadFloat(context.input(i), "a threshold or sigma"));
    }
    if (!given_overlaps_ &&
        !(criteria.overlap_threshold >= 0 && criteria.overlap_threshold <= 1)) {
      return InvalidArgument("iou_threshold must lie in [0, 1], not ",
                             criteria.overlap_threshold);
    }
    if (!(criteria.sigma >= 0))
      return InvalidArgument("soft_nms_sigma must not be negative");
    if (criteria.limit < 0)
      return InvalidArgument("max_output_size must not be negative");
    return criteria;
  }

  float Overlap(const Tensor& boxes, int64_t a, int64_t b) const {
    const float* data = boxes.data<float>();
    return given_overlaps_ ? data[a * boxes.dim(1) + b]
                           : IntersectionOverUnion(data + 4 * a, data + 4 * b);
  }

  const bool given_overlaps_;
  const bool pads_;
  const float threshold_attribute_;
};

// Suppresses within each class of each image, and then keeps the best of all
// classes.
class CombinedSuppression final : public Kernel {
 public:
  explicit CombinedSuppression(KernelSetup& setup)
      : pads_per_class_(setup.attrs.Bool("pad_per_class")),
        clips_(setup.attrs.Bool("clip_boxes")) {}

  absl::Status Compute(KernelContext& context) override {
    const Tensor& boxes = context.input(0);
    const Tensor& scores = context.input(1);
    TROUPE_RETURN_IF_ERROR(ExpectRank(scores, 3, "scores"));
    TROUPE_RETURN_IF_ERROR(ExpectRank(boxes, 4, "boxes"));
    const int64_t images = scores.dim(0);
    TROUPE_RETURN_IF_ERROR(ExpectShape(
        boxes,
        {images, scores.dim(1), boxes.dim(2) == 1 ? 1 : scores.dim(2), 4},
        "boxes"));
    for (int i = 2; i < context.num_inputs(); ++i)
      TROUPE_RETURN_IF_ERROR(
          ExpectRank(context.input(i), 0, "a size or threshold"));
    const Criteria criteria = {context.input(2).scalar<int32_t>(),
                               context.input(4).scalar<float>(),
                               context.input(5).scalar<float>()};
    int64_t room = context.input(3).scalar<int32_t>();
    if (criteria.limit <= 0 || room <= 0)
      return InvalidArgument(
          "max_output_size_per_class and max_total_size must be positive");
    if (!(criteria.overlap_threshold >= 0 && criteria.overlap_threshold <= 1))
      return InvalidArgument("iou_threshold must lie in [0, 1]");
    if (std::max(scores.dim(1), scores.dim(2)) > INT32_MAX)
      return InvalidArgument("there are too many boxes or classes");
    if (pads_per_class_) room = std::min(room, criteria.limit * scores.dim(2));
    const Shape shapes[] = {
        {images, room, 4}, {images, room}, {images, room}, {images}};
    for (int i = 0; i < context.num_outputs(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(Tensor * output,
                              context.AllocateOutput(i, shapes[i]));
      SetZero(*output);
    }
    for (int64_t image = 0; image < images && scores.size() > 0; ++image) {
      TROUPE_ASSIGN_OR_RETURN(const std::vector<Detection> found,
                              Detect(context, criteria, image));
      const int64_t kept = std::min<int64_t>(room, std::ssize(found));
      context.output(3).data<int32_t>()[image] = static_cast<int32_t>(kept);
      for (int64_t i = 0, slot = image * room; i < kept; ++i, ++slot) {
        std::transform(found[i].box, found[i].box + 4,
                       context.output(0).data<float>() + 4 * slot,
                       [&](float edge) {
                         return clips_ ? std::clamp(edge, 0.0F, 1.0F) : edge;
                       });
        context.output(1).data<float>()[slot] = found[i].score;
        context.output(2).data<float>()[slot] =
            static_cast<float>(found[i].label);
      }
    }
    return absl::OkStatus();
  }

 private:
  struct Detection {
    const float* box;
    float score;
    int64_t label;
  };

  // The best first.
  static absl::StatusOr<std::vector<Detection>> Detect(
      const KernelContext& context, const Criteria& criteria, int64_t image) {
    const Tensor& boxes = context.input(0);
    const Tensor& scores = context.input(1);
    const int64_t count = scores.dim(1);
    TROUPE_ASSIGN_OR_RETURN(
        Tensor memory,
        context.Allocate(DType::kUint8, {2, count, sizeof(Candidate)}));
    Candidate* chosen = memory.data<Candidate>();
    std::vector<Detection> detections;
    for (int64_t label = 0; label < scores.dim(2); ++label) {
      const auto corners = [&](int64_t box) {
        return boxes.data<float>() + 4 * ((image * count + box) * boxes.dim(2) +
                                          label % boxes.dim(2));
      };
      const auto score_of = [&](int64_t box) {
        return scores
            .data<float>()[(image * count + box) * scores.dim(2) + label];
      };
      const auto overlap_of = [&](int64_t a, int64_t b) {
        return IntersectionOverUnion(corners(a), corners(b));
      };
      TROUPE_ASSIGN_OR_RETURN(
          const int32_t found,
          Choose(context, criteria, count, score_of, overlap_of, chosen));
      for (int32_t i = 0; i < found; ++i)
        detections.push_back({corners(chosen[i].box), chosen[i].score, label});
    }
    std::ranges::stable_sort(detections, std::greater(), &Detection::score);
    return detections;
  }

  const bool pads_per_class_;
  const bool clips_;
};

}  // namespace

void AddSuppressionKernels(KernelRegistry& kernels) {
  kernels.Add("CombinedNonMaxSuppression", KernelOf<CombinedSuppression>());
  for (const char* version : {"", "V2", "V3", "V4", "V5", "WithOverlaps"}) {
    kernels.Add(absl::StrCat("NonMaxSuppression", version),
                Widened(KernelOf<SuppressionKernel>()));
  }
}

}  // namespace troupe
