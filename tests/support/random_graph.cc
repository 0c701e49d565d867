#include "tests/support/random_graph.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/graph/ops/op_registry.h"
#include "tests/support/graph_text.h"

namespace troupe {
namespace {

constexpr int kMaxDepth = 3;

// Every function takes one, fault, a vector and a counter.
constexpr int kArgs = 4;

class FaultPoint final : public Kernel {
 public:
  explicit FaultPoint(KernelSetup& setup) : id_(setup.attrs.Int("id")) {}

  absl::Status Compute(KernelContext& context) override {
    if (context.input(1).scalar<float>() == static_cast<float>(id_))
      return DataLoss("injected fault ", id_);
    context.ForwardInput(0, 0);
    return absl::OkStatus();
  }

 private:
  int64_t id_;
};

void SetFloats(pb::NodeDef& node, const std::string& attr, int count) {
  for (int i = 0; i < count; ++i)
    (*node.mutable_attr())[attr].mutable_list()->add_type(pb::DT_FLOAT);
}

}  // namespace

RandomGraph::RandomGraph(unsigned seed, int tasks)
    : random_(seed), tasks_(tasks) {
  graph_.ParseFromString(
      GraphBytes("one = Const() value=1; fault = Placeholder() dtype=float32; "
                 "x = Placeholder() dtype=float32"));
  Values values = {"one", "fault", "x"};
  for (int i = 0; i < 3; ++i)
    values.push_back(fetches_.emplace_back(Block(values, 0)));
}

KernelFactory RandomGraph::FaultPointKernel() { return KernelOf<FaultPoint>(); }

pb::GraphDef RandomGraph::Unplaced() const {
  pb::GraphDef graph = graph_;
  for (pb::NodeDef& node : *graph.mutable_node()) node.clear_device();
  for (pb::FunctionDef& function :
       *graph.mutable_library()->mutable_function()) {
    for (pb::NodeDef& node : *function.mutable_node_def()) node.clear_device();
  }
  return graph;
}

pb::NodeDef& RandomGraph::AddNode(const std::string& op,
                                  const std::vector<std::string>& inputs) {
  pb::NodeDef& node =
      function_ != nullptr ? *function_->add_node_def() : *graph_.add_node();
  node.set_name(absl::StrCat(op, "_", ++names_));
  node.set_op(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  if (Draw(4) > 0) node.set_device(absl::StrCat("/task:", Draw(tasks_)));
  const OpSchema* schema = BuiltinOps().Find(op);
  const AttrSchema* type = schema != nullptr ? schema->FindAttr("T") : nullptr;
  if (type != nullptr && !type->is_list)
    (*node.mutable_attr())["T"].set_type(pb::DT_FLOAT);
  if (op == "Merge") (*node.mutable_attr())["N"].set_i(2);
  return node;
}

std::string RandomGraph::Result(const pb::NodeDef& node, int index) const {
  if (function_ == nullptr) return absl::StrCat(node.name(), ":", index);
  const OpSchema* schema = BuiltinOps().Find(node.op());
  if (schema == nullptr) return node.name() + ":y:0";
  if (node.op() == "Switch")
    return absl::StrCat(node.name(), ":", schema->outputs[index].name, ":0");
  return absl::StrCat(node.name(), ":", schema->outputs[0].name, ":", index);
}

std::string RandomGraph::Block(Values values, int depth) {
  for (int left = 1 + Draw(4); left > 0; --left) {
    const int kind = depth < kMaxDepth ? Draw(4 + 3 * depth) : -1;
    values.push_back(kind == 0   ? SwitchAndMerge(values, depth + 1)
                     : kind == 1 ? EnterAndExit(values, depth + 1)
                     : kind == 2 ? Functional(values, depth + 1)
                                 : Operation(values));
  }
  return Op("Sub", {values.back(), Op("Tanh", {Pick(values)})});
}

std::string RandomGraph::Operation(const Values& values) {
  const char* const unary[] = {"Neg", "Tanh", "Identity", "Abs", "Relu"};
  const char* const binary[] = {"AddV2", "Sub", "Maximum", "Minimum"};
  switch (Draw(6)) {
    case 0: {
      pb::NodeDef& node = AddNode("FaultPoint", {Pick(values), values[1]});
      (*node.mutable_attr())["id"].set_i(++fault_points_);
      return Result(node);
    }
    case 1: {
      const std::string gate = Op("Identity", {Pick(values)});
      return Op("Neg", {Pick(values), "^" + gate.substr(0, gate.find(':'))});
    }
    case 2:
      return Op("Mul", {Pick(values), Op("Tanh", {values[0]})});
    case 3:
      return Op(unary[Draw(5)], {Pick(values)});
    default:
      return Op(binary[Draw(4)], {Pick(values), Pick(values)});
  }
}

std::string RandomGraph::Predicate(const Values& values) {
  return Op("Greater", {Op("L2Loss", {Op("Tanh", {Pick(values)})}), values[0]});
}

std::string RandomGraph::SwitchAndMerge(const Values& values, int depth) {
  const std::string predicate = Predicate(values);
  Values branches[2];
  for (const std::string& value :
       {values[0], values[1], Pick(values), Pick(values)}) {
    const pb::NodeDef& fork = AddNode("Switch", {value, predicate});
    for (int side : {0, 1}) branches[side].push_back(Result(fork, side));
  }
  return Op("Merge", {Block(branches[0], depth), Block(branches[1], depth)});
}

std::string RandomGraph::EnterAndExit(const Values& values, int depth) {
  const std::string frame = absl::StrCat("frame_", ++names_);
  const auto enter = [&](const std::string& value, bool is_constant) {
    pb::NodeDef& node = AddNode("Enter", {value});
    (*node.mutable_attr())["frame_name"].set_s(frame);
    (*node.mutable_attr())["is_constant"].set_b(is_constant);
    return Result(node);
  };
  const std::string one = enter(values[0], true);
  std::string count = values[0];
  for (int trips = Draw(4); trips > 0; --trips)
    count = Op("AddV2", {count, values[0]});
  pb::NodeDef* merges[] = {&AddNode("Merge", {enter(count, false)}),
                           &AddNode("Merge", {enter(Pick(values), false)})};
  const std::string again =
      Op("LoopCond", {Op("Greater", {Result(*merges[0]), one})});
  const auto fork = [&](const std::string& value) {
    return &AddNode("Switch", {value, again});
  };
  const pb::NodeDef* counter = fork(Result(*merges[0]));
  const pb::NodeDef* carried = fork(Result(*merges[1]));
  const Values body = {
      Result(*fork(one), 1), Result(*fork(enter(values[1], true)), 1),
      Result(*carried, 1), Result(*fork(enter(Pick(values), true)), 1)};
  merges[0]->add_input(
      Op("NextIteration", {Op("Sub", {Result(*counter, 1), one})}));
  merges[1]->add_input(Op("NextIteration", {Block(body, depth)}));
  return Op("Exit", {Result(*carried, 0)});
}

// `body` is given the arguments and returns the results, which are floats
// unless they come from Greater.
template <typename Body>
pb::AttrValue RandomGraph::Function(const Body& body) {
  pb::FunctionDef* outer =
      std::exchange(function_, graph_.mutable_library()->add_function());
  pb::OpDef& signature = *function_->mutable_signature();
  signature.set_name(absl::StrCat("function_", ++names_));
  Values args;
  for (int i = 0; i < kArgs; ++i) {
    pb::OpDef::ArgDef& arg = *signature.add_input_arg();
    arg.set_name(args.emplace_back(absl::StrCat("arg", i)));
    arg.set_type(pb::DT_FLOAT);
  }
  for (const std::string& result : body(args)) {
    pb::OpDef::ArgDef& arg = *signature.add_output_arg();
    arg.set_name(absl::StrCat("result", signature.output_arg_size()));
    arg.set_type(result.starts_with("Greater") ? pb::DT_BOOL : pb::DT_FLOAT);
    (*function_->mutable_ret())[arg.name()] = result;
  }
  function_ = outer;
  pb::AttrValue reference;
  reference.mutable_func()->set_name(signature.name());
  return reference;
}

std::string RandomGraph::Functional(const Values& values, int depth) {
  Values args = {values[0], values[1], Pick(values),
                 Op("AddV2", {values[0], Op("AddV2", {values[0], values[0]})})};
  const auto block = [&](const Values& in) {
    return Values{Block({in[0], in[1], in[2]}, depth)};
  };
  const int kind = Draw(3);
  if (kind == 0) {
    pb::NodeDef& loop = AddNode("While", args);
    SetFloats(loop, "T", kArgs);
    (*loop.mutable_attr())["cond"] = Function([&](const Values& in) {
      return Values{Op("Greater", {in[3], in[0]})};
    });
    (*loop.mutable_attr())["body"] = Function([&](const Values& in) {
      return Values{in[0], in[1], block(in)[0], Op("Sub", {in[3], in[0]})};
    });
    return Result(loop, 2);
  }
  if (kind == 1) args.insert(args.begin(), Predicate(values));
  pb::NodeDef& call =
      AddNode(kind == 1 ? "If" : "StatefulPartitionedCall", args);
  SetFloats(call, "Tin", kArgs);
  SetFloats(call, "Tout", 1);
  if (kind == 1) (*call.mutable_attr())["Tcond"].set_type(pb::DT_BOOL);
  for (const std::string& attr :
       kind == 1 ? Values{"then_branch", "else_branch"} : Values{"f"})
    (*call.mutable_attr())[attr] = Function(block);
  return Result(call);
}

}  // namespace troupe
