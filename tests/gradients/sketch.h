#ifndef TROUPE_TESTS_GRADIENTS_SKETCH_H_
#define TROUPE_TESTS_GRADIENTS_SKETCH_H_

#include <functional>
#include <string>
#include <vector>

#include "runtime/graph/gradients/define_function.h"
#include "tests/gradients/differentiated.h"

namespace troupe {

// Writes graphs of float64 with calls, conditionals and loops. A function's
// nodes also stay in the graph, where nothing uses them.
class Sketch {
 public:
  using Tensors = std::vector<Output>;
  // It may append to `effects`.
  using Body =
      std::function<Tensors(const Tensors&, std::vector<Node*>& effects)>;

  Output Op(const char* op, const Tensors& inputs,
            const Attributes& attrs = {}) {
    return build.Add({"", op, inputs, attrs});
  }
  Output Named(const char* name, Output tensor) {
    return build.Add({name, "Identity", {tensor}});
  }
  Output Input(const char* name, DType dtype = DType::kDouble) {
    return build.Add({name, "Placeholder", {}, Typed("dtype", dtype)});
  }
  Output Number(double value) {
    return build.Numbers({value}, false, DType::kDouble);
  }
  Output Ints(const std::vector<double>& values) {
    return build.Numbers(values, true, DType::kInt32);
  }
  static Attributes Typed(const char* name, DType dtype = DType::kDouble) {
    return OneAttribute(name, AttrValue::Type(dtype));
  }

  // In these three, the bodies give one result.
  Output Call(const Tensors& args, const Body& body) {
    Attributes attrs = OneResult();
    attrs.Set("f", Define(args, body));
    return Op("StatefulPartitionedCall", args, attrs);
  }
  Output If(Output test, Tensors args, const Body& then,
            const Body& otherwise) {
    Attributes attrs = OneResult();
    attrs.Set("then_branch", Define(args, then));
    attrs.Set("else_branch", Define(args, otherwise));
    args.insert(args.begin(), test);
    return Op("If", args, attrs);
  }
  // The result takes the place of the first argument.
  Output Repeat(int times, Tensors args, const Body& body) {
    args.push_back(build.Int(0));
    Attributes attrs;
    attrs.Set("cond",
              Define(args, [&](const Tensors& now, std::vector<Node*>&) {
                return Tensors{Op("Less", {now.back(), build.Int(times)})};
              }));
    attrs.Set("body",
              Define(args, [&](Tensors now, std::vector<Node*>& effects) {
                now[0] = body({now.begin(), now.end() - 1}, effects)[0];
                now.back() = Op("AddV2", {now.back(), build.Int(1)});
                return now;
              }));
    return Op("While", args, attrs);
  }

  pb::GraphDef Finish() const {
    EXPECT_OK(build.status());
    return ExportGraphDef(graph);
  }

  Graph graph;
  int64_t budget = GradientBuilder::kMaxNodes;
  GradientBuilder build{graph, "sketch", budget};

 private:
  static Attributes OneResult() {
    return OneAttribute("Tout", AttrValue::Types({DType::kDouble}));
  }

  AttrValue Define(const Tensors& like, const Body& body) {
    FunctionOutline outline;
    Tensors args;
    for (const Output& tensor : like)
      outline.AddArgument(args.emplace_back(Input("a", tensor.type().dtype)));
    outline.results = body(args, outline.effects);
    return AttrValue::Function(DefineFunction(outline, "f", build));
  }
};

}  // namespace troupe

#endif  // TROUPE_TESTS_GRADIENTS_SKETCH_H_
