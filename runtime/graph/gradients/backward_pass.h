#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_BACKWARD_PASS_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_BACKWARD_PASS_H_

#include <vector>

#include "runtime/graph/gradients/gradient_step.h"
#include "runtime/graph/gradients/paths.h"

namespace troupe {

// Differentiates one graph, which may be a function's body, once.
class BackwardPass {
 public:
  // `depth` is the number of functions around the graph.
  BackwardPass(GradientBuilder& build, int depth, bool through_integers)
      : build_(build), depth_(depth), through_integers_(through_integers) {}

  // The gradient of each x, if any.
  absl::StatusOr<std::vector<Output>> Run(absl::Span<const Output> ys,
                                          absl::Span<const Output> seeds,
                                          absl::Span<const Output> xs);

  // Links each of `originals` to the tensor at its place in `by`. Unless
  // `whole` is null, the node of those tensors also stands for that node.
  void Supersede(absl::Span<const Output> originals,
                 absl::Span<const Output> by, Node* whole);

  // Those that the gradients rely on, without repeats.
  std::vector<Node*> links_used() const;

  GradientBuilder& build() const { return build_; }
  const Supersessions& copies() const { return copies_; }
  int depth() const { return depth_; }
  bool through_integers() const { return through_integers_; }

 private:
  absl::StatusOr<GradientPaths> FindPaths(absl::Span<const Output> ys,
                                          absl::Span<const Output> xs);
  absl::Status CheckNotInside(absl::Span<const Output> xs,
                              const GradientPaths& paths) const;
  void ApplyRule(GradientStep& step);

  GradientBuilder& build_;
  const int depth_;
  const bool through_integers_;
  Supersessions copies_;
  std::vector<Node*> links_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_BACKWARD_PASS_H_
