#ifndef TROUPE_RUNTIME_GRAPH_GRADIENTS_TAPED_FUNCTION_H_
#define TROUPE_RUNTIME_GRAPH_GRADIENTS_TAPED_FUNCTION_H_

#include <memory>
#include <string>
#include <vector>

#include "runtime/graph/function_body.h"
#include "runtime/graph/gradients/backward_pass.h"
#include "runtime/graph/gradients/define_function.h"

namespace troupe {

// A function's body together with its gradient, from which a rule then defines
// a forward and a backward function. The tape is what the first must hand to
// the second. Errors go to the caller's builder.
class TapedFunction {
 public:
  // Null after an error. The function must take `args`, and give `results`
  // unless that is null.
  static std::unique_ptr<TapedFunction> Open(
      const FunctionRef& function, absl::Span<const PortType> args,
      const std::vector<PortType>* results, BackwardPass& caller);

  Output argument(int index) const { return {body_.args[index], 0}; }
  Output result(int index) const { return body_.results[index]->inputs[0]; }

  // The tensors that may take a gradient from the marked results to the marked
  // arguments.
  GradientPaths Paths(const std::vector<bool>& results,
                      const std::vector<bool>& arguments) const;

  // Makes a seed of each result's type in `seed_types`, unless that is
  // kInvalid, and gives the gradients of the wanted arguments.
  std::vector<Output> Differentiate(const std::vector<DType>& seed_types,
                                    const std::vector<bool>& wanted);
  const std::vector<Output>& seeds() const { return seeds_; }  // By result.

  // Call it once, when the backward function's `results` are all there. It
  // finds the tensors of the forward pass that they need, arguments included.
  std::vector<Output> FindTape(const std::vector<Output>& results);

  // The function as it was given, for the rule to add to.
  FunctionOutline Forward() const;

  // The index of the argument that the tensor is, or -1.
  int ArgumentIndex(Output tensor) const;

  // Makes nodes in the body.
  GradientBuilder& build() { return build_; }

  // Adds `outline` to the caller's library.
  FunctionRef Define(const FunctionOutline& outline, const char* suffix);

  TapedFunction(std::string name, FunctionBody body, BackwardPass& caller);

 private:
  const std::string name_;
  FunctionBody body_;
  BackwardPass& caller_;
  const int forward_size_;
  GradientBuilder build_;
  std::vector<Output> seeds_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_GRAPH_GRADIENTS_TAPED_FUNCTION_H_
