#include "partition/rewrite/row_ops.h"

#include <string>
#include <utility>
#include <vector>

#include "partition/rewrite/node_builder.h"
#include "runtime/graph/codec/attr_proto.h"
#include "runtime/graph/codec/tensor_proto.h"
#include "runtime/graph/ops/rules_by_op.h"

namespace troupe {
namespace {

using AttrList = std::vector<Attributes::Entry>;

Attributes AttributesOf(const AttrList& list) {
  Attributes attrs;
  for (const auto& [name, value] : list) attrs.Set(name, value);
  return attrs;
}

// Writes a function of a loop's variables. Tensors are named as in its body.
class LoopFunction {
 public:
  explicit LoopFunction(const std::vector<Output>& variables) {
    for (size_t i = 0; i < variables.size(); ++i) {
      pb::OpDef::ArgDef& arg = *def_.mutable_signature()->add_input_arg();
      arg.set_name(Arg(i));
      arg.set_type(EncodeType(variables[i].type().dtype));
    }
  }

  static std::string Arg(size_t index) { return absl::StrCat("arg_", index); }

  // Gives the name of the node's first output argument, without an index.
  std::string Add(const std::string& op, const std::vector<std::string>& inputs,
                  const AttrList& attrs) {
    pb::NodeDef& node = *def_.add_node_def();
    node.set_name(absl::StrCat(op, "_", def_.node_def_size()));
    node.set_op(op);
    for (const std::string& input : inputs) node.add_input(input);
    EncodeAttrs(AttributesOf(attrs), *node.mutable_attr());
    // So a call has its effects even if nothing uses its results.
    (*def_.mutable_control_ret())[node.name()] = node.name();
    return absl::StrCat(node.name(), ":",
                        BuiltinOps().Find(op)->outputs[0].name, ":");
  }

  void Return(const std::string& tensor, DType dtype) {
    pb::OpDef::ArgDef& result = *def_.mutable_signature()->add_output_arg();
    result.set_name(absl::StrCat("result_", def_.ret().size()));
    result.set_type(EncodeType(dtype));
    (*def_.mutable_ret())[result.name()] = tensor;
  }

  // Under `base` with the first number that no other function has. Adding an
  // equal one again gives the same name.
  absl::StatusOr<AttrValue> AddTo(FunctionLibrary& library,
                                  const std::string& base) {
    for (int number = 0;; ++number) {
      const std::string name = absl::StrCat(base, "_", number);
      def_.mutable_signature()->set_name(name);
      const absl::Status status = library.Add(def_);
      if (status.ok()) return AttrValue::Function({name});
      if (library.Find(name) == nullptr) return status;
    }
  }

 private:
  pb::FunctionDef def_;
};

// The function takes a row of each of `stacks`, and then `others`. Its results
// either replace `others` for the next row, or become the items of `lists`.
struct RowLoop {
  FunctionRef function;
  std::vector<Output> stacks;
  std::vector<Output> others;
  std::vector<Output> lists;
};

class RowLoopBuilder {
 public:
  RowLoopBuilder(Graph& graph, const Node& node)
      : graph_(graph), node_(node), build_(graph, node.name) {}

  absl::StatusOr<Expansion> For() {
    const std::vector<Output>& inputs = node_.inputs;
    const Output indices = Value("Range", {inputs[0], inputs[1], inputs[2]});
    return Finish({.function = FunctionIn("body"),
                   .stacks = {indices},
                   .others = {inputs.begin() + 3, inputs.end()}},
                  RowsOf(indices));
  }

  absl::StatusOr<Expansion> Map() {
    const auto captured =
        node_.inputs.begin() + std::ssize(node_.attrs.Types("Targuments"));
    RowLoop loop = {.function = FunctionIn("f"),
                    .stacks = {node_.inputs.begin(), captured},
                    .others = {captured, node_.inputs.end()}};
    const std::vector<PartialShape>& shapes =
        node_.attrs.Shapes("output_shapes");
    if (shapes.size() != node_.output_types.size())
      return InvalidArgument("output_shapes must have one for each output");
    Output rows = RowsOf(loop.stacks[0]);
    for (const Output& stack : absl::MakeSpan(loop.stacks).subspan(1)) {
      const Output complaint = Constant(Tensor::Scalar<std::string>(
          "all arguments must have the same number of rows"));
      rows = build_.Identity(
          rows,
          {Value("Assert", {Value("Equal", {rows, RowsOf(stack)}), complaint})
               .node});
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Shape& dims = shapes[i].dims();
      item_shapes_.push_back(Constant(
          shapes[i].has_rank()
              ? Tensor::Vector(std::vector<int32_t>(dims.begin(), dims.end()))
              : Tensor::Scalar<int32_t>(-1)));
      loop.lists.push_back(
          Value("TensorListReserve", {item_shapes_[i], rows}, ItemType(i)));
    }
    return Finish(loop, rows);
  }

 private:
  // The loop's variables are a counter, its limit and those of the RowLoop.
  absl::StatusOr<Expansion> Finish(const RowLoop& loop, Output rows) {
    std::vector<Output> variables = {Constant(Tensor::Scalar<int32_t>(0)),
                                     rows};
    for (const auto* part : {&loop.stacks, &loop.others, &loop.lists})
      variables.insert(variables.end(), part->begin(), part->end());
    TROUPE_RETURN_IF_ERROR(build_.status());
    LoopFunction cond(variables);
    cond.Return(cond.Add("Less", {LoopFunction::Arg(0), LoopFunction::Arg(1)},
                         {{"T", AttrValue::Type(DType::kInt32)}}) +
                    "0",
                DType::kBool);
    const std::string base = absl::StrCat("_rows_", loop.function.name);
    TROUPE_ASSIGN_OR_RETURN(const AttrValue cond_name,
                            cond.AddTo(graph_.functions(), base + "_cond"));
    TROUPE_ASSIGN_OR_RETURN(
        const AttrValue body_name,
        BodyOf(loop, variables).AddTo(graph_.functions(), base + "_body"));
    Node* whole =
        Value("While", variables, {{"cond", cond_name}, {"body", body_name}})
            .node;
    TROUPE_RETURN_IF_ERROR(build_.status());
    Expansion expansion = {.effects = {whole}};
    const size_t first = variables.size() - node_.output_types.size();
    for (size_t i = 0; i < node_.output_types.size(); ++i) {
      const Output last = {whole, static_cast<int>(first + i)};
      expansion.results.push_back(
          loop.lists.empty()
              ? last
              : Value("TensorListStack", {last, item_shapes_[i]}, ItemType(i)));
    }
    TROUPE_RETURN_IF_ERROR(build_.status());
    return expansion;
  }

  LoopFunction BodyOf(const RowLoop& loop,
                      const std::vector<Output>& variables) const {
    const AttrValue int32 = AttrValue::Type(DType::kInt32);
    const std::string row = LoopFunction::Arg(0);
    const size_t first_other = 2 + loop.stacks.size();
    LoopFunction body(variables);
    std::vector<std::string> args;
    std::vector<DType> arg_types;
    for (size_t i = 2; i < first_other + loop.others.size(); ++i) {
      arg_types.push_back(variables[i].type().dtype);
      args.push_back(LoopFunction::Arg(i));
      if (i < first_other)
        args.back() = body.Add("Gather", {args.back(), row},
                               {{"Tparams", AttrValue::Type(arg_types.back())},
                                {"Tindices", int32}}) +
                      "0";
    }
    std::vector<DType> result_types;
    result_types.reserve(node_.output_types.size());
    for (const PortType& type : node_.output_types)
      result_types.push_back(type.dtype);
    const std::string results =
        body.Add("StatefulPartitionedCall", args,
                 {{"f", AttrValue::Function(loop.function)},
                  {"Tin", AttrValue::Types(arg_types)},
                  {"Tout", AttrValue::Types(result_types)}});
    const std::string one = body.Add(
        "Const", {}, ConstAttributes(Tensor::Scalar<int32_t>(1)).entries());
    body.Return(body.Add("AddV2", {row, one + "0"}, {{"T", int32}}) + "0",
                DType::kInt32);
    const size_t first_result = variables.size() - result_types.size();
    for (size_t i = 1; i < variables.size(); ++i) {
      std::string next = LoopFunction::Arg(i);
      if (i >= first_result) {
        const std::string result = absl::StrCat(results, i - first_result);
        next = loop.lists.empty()
                   ? result
                   : body.Add("TensorListSetItem", {next, row, result},
                              ItemType(i - first_result)) +
                         "0";
      }
      body.Return(next, variables[i].type().dtype);
    }
    return body;
  }

  FunctionRef FunctionIn(const char* attr) const {
    const std::vector<FunctionRef>& named = node_.attrs.Find(attr)->functions;
    return named.empty() ? FunctionRef() : named[0];
  }

  AttrList ItemType(size_t output) const {
    return {
        {"element_dtype", AttrValue::Type(node_.output_types[output].dtype)}};
  }

  Output Value(const char* op, std::vector<Output> inputs,
               const AttrList& attrs = {}) {
    return build_.Value({.op = op,
                         .inputs = std::move(inputs),
                         .attrs = AttributesOf(attrs),
                         .device = node_.device,
                         .control_inputs = node_.control_inputs});
  }

  // In the node's own branch and loop.
  Output Constant(const Tensor& value) {
    return build_.Constant(value, {build_.Identity(node_.inputs[0]).node},
                           node_.device);
  }

  Output RowsOf(Output stack) {
    return Value("Gather", {Value("Shape", {stack}),
                            Constant(Tensor::Scalar<int32_t>(0))});
  }

  Graph& graph_;
  const Node& node_;
  NodeBuilder build_;
  std::vector<Output> item_shapes_;
};

using RowRule = absl::StatusOr<Expansion> (RowLoopBuilder::*)();

RowRule RowRuleOf(const Node& node) {
  static const auto* const kRules = new RulesByOp<RowRule>{
      {"For", &RowLoopBuilder::For}, {"MapDefun", &RowLoopBuilder::Map}};
  return kRules->Find(node.op);
}

}  // namespace

bool CallsForEachRow(const Node& node) { return RowRuleOf(node) != nullptr; }

absl::StatusOr<Expansion> RewriteAsLoop(Graph& graph, const Node& node) {
  return (RowLoopBuilder(graph, node).*RowRuleOf(node))();
}

}  // namespace troupe
