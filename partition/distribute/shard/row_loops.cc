#include "partition/distribute/shard/row_loops.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "partition/distribute/shard/effects.h"

namespace troupe {
namespace {

using ConsumerLists = std::vector<std::vector<Consumer>>;

// An op's part in a loop over rows.
enum class LoopOp { kNone, kUnstack, kReserve, kLess, kGet, kSet, kStack };

LoopOp LoopOpOf(const Node& node) {
  static const auto* const kOps = [] {
    auto* ops = new RulesByOp<LoopOp>;
    ops->Add("TensorListFromTensor", LoopOp::kUnstack);
    ops->Add("TensorListReserve", LoopOp::kReserve);
    ops->Add("Less", LoopOp::kLess);
    ops->Add("TensorListGetItem", LoopOp::kGet);
    ops->Add("TensorListSetItem", LoopOp::kSet);
    ops->Add("TensorListStack", LoopOp::kStack);
    return ops;
  }();
  return kOps->Find(node.op);
}

// This and the next see through identities.
Output OriginOf(Output value) {
  while (value.node->traits().forwards) value = value.node->inputs[value.index];
  return value;
}

std::vector<Consumer> UsesOf(Output value, const ConsumerLists& consumers) {
  std::vector<Consumer> uses;
  std::vector<Output> open = {value};
  while (!open.empty()) {
    const Output next = open.back();
    open.pop_back();
    for (const Consumer& use : consumers[next.node->id]) {
      if (use.input == Consumer::kControl ||
          use.node->inputs[use.input] != next)
        continue;
      if (use.node->traits().forwards) {
        open.push_back({use.node, use.input});
      } else {
        uses.push_back(use);
      }
    }
  }
  return uses;
}

bool IsInt32Constant(Output output, int32_t wanted) {
  const Node& node = *OriginOf(output).node;
  if (node.role != NodeRole::kConst) return false;
  const Tensor value = node.attrs.TensorValue("value");
  return value.dtype() == DType::kInt32 && value.rank() == 0 &&
         value.scalar<int32_t>() == wanted;
}

bool LeavesStateAlone(const Node& node) {
  const OpTraits& traits = node.traits();
  return node.schema != nullptr &&
         (node.role != NodeRole::kOrdinary || IsFunctionalControlFlow(node) ||
          (!ChangesResource(node) &&
           (!node.schema->is_stateful || traits.random || traits.transient ||
            traits.reads != Reads::kNothing || traits.files == Files::kRead) &&
           traits.files != Files::kWrite));
}

enum class LoopValue {
  kFixed,    // The same in every round, and none of those below.
  kCounter,  // It goes up by one.
  kLimit,    // The loop ends when a counter gets there.
  kSource,   // A list of which each round reads its own item.
  kTarget,   // A list of which each round writes its own item.
};

// Finds what each value of a While is, from its condition and its body.
class LoopReader {
 public:
  LoopReader(const FunctionBody& condition, const FunctionBody& body)
      : condition_(condition),
        body_(body),
        consumers_(ConsumersOf(body.graph)),
        values_(body.args.size(), LoopValue::kFixed) {}

  // Nothing if a round may depend on another, or on its number.
  std::optional<std::vector<LoopValue>> Read() {
    const int count = static_cast<int>(values_.size());
    for (int i = 0; i < count; ++i) {
      if (!ReadUpdate(i)) return std::nullopt;
    }
    if (!ReadCondition()) return std::nullopt;
    for (const auto& node : body_.graph.nodes()) {
      if (LoopOpOf(*node) != LoopOp::kGet ||
          !Find(node->inputs[1], LoopValue::kCounter))
        continue;
      if (const std::optional<int> list =
              Find(node->inputs[0], LoopValue::kFixed))
        values_[*list] = LoopValue::kSource;
    }
    for (int i = 0; i < count; ++i) {
      if (values_[i] != LoopValue::kFixed && !HasNoOtherUse(i))
        return std::nullopt;
    }
    return values_;
  }

 private:
  // The index of the argument that `output` is, if it is of that kind.
  std::optional<int> Find(Output output, LoopValue kind) const {
    const Node& node = *OriginOf(output).node;
    if (node.role != NodeRole::kArg) return std::nullopt;
    const auto index = static_cast<int>(node.attrs.Int("index"));
    return values_[index] == kind ? std::optional(index) : std::nullopt;
  }

  Output NextOf(int index) const {
    return OriginOf(body_.results[index]->inputs[0]);
  }

  bool ReadUpdate(int index) {
    const Node& next = *NextOf(index).node;
    if (&next == body_.args[index]) return true;
    if (next.inputs.empty() ||
        OriginOf(next.inputs[0]).node != body_.args[index])
      return false;
    const bool counts = next.traits().elementwise == Arithmetic::kAdd &&
                        next.inputs.size() == 2 &&
                        IsInt32Constant(next.inputs[1], 1);
    values_[index] = counts ? LoopValue::kCounter : LoopValue::kTarget;
    return counts || LoopOpOf(next) == LoopOp::kSet;
  }

  // It must be `counter < limit`, or a conjunction of a few such.
  bool ReadCondition() {
    constexpr size_t kMostTerms = 8;
    std::vector<Output> terms = {condition_.results[0]->inputs[0]};
    for (size_t i = 0; i < terms.size(); ++i) {
      const Node& term = *OriginOf(terms[i]).node;
      if (term.traits().elementwise == Arithmetic::kAnd && i < kMostTerms) {
        terms.insert(terms.end(), term.inputs.begin(), term.inputs.end());
        continue;
      }
      if (LoopOpOf(term) != LoopOp::kLess ||
          !Find(term.inputs[0], LoopValue::kCounter))
        return false;
      if (const std::optional<int> limit =
              Find(term.inputs[1], LoopValue::kFixed))
        values_[*limit] = LoopValue::kLimit;
      if (!Find(term.inputs[1], LoopValue::kLimit)) return false;
    }
    // An assertion there could look at a counter.
    return std::ranges::none_of(condition_.graph.nodes(), [](const auto& node) {
      return node->role == NodeRole::kOrdinary && node->schema->is_stateful;
    });
  }

  // Whether the node reads or writes the round's own item of a list.
  bool TouchesOwnItem(const Node& node) const {
    const LoopOp part = LoopOpOf(node);
    if ((part != LoopOp::kGet && part != LoopOp::kSet) ||
        !Find(node.inputs[1], LoopValue::kCounter))
      return false;
    const std::optional<int> list =
        Find(node.inputs[0],
             part == LoopOp::kGet ? LoopValue::kSource : LoopValue::kTarget);
    return list && (part == LoopOp::kGet || NextOf(*list).node == &node);
  }

  bool HasNoOtherUse(int index) const {
    const Output argument = {body_.args[index], 0};
    const Output next = NextOf(index);
    const bool is_counter = values_[index] == LoopValue::kCounter;
    const auto is_result = [&](const Consumer& use) {
      return use.node == body_.results[index];
    };
    const auto is_expected = [&](const Consumer& use) {
      return is_result(use) || (is_counter && use.node == next.node) ||
             (use.input == (is_counter ? 1 : 0) && TouchesOwnItem(*use.node));
    };
    return std::ranges::all_of(UsesOf(argument, consumers_), is_expected) &&
           (next == argument ||
            std::ranges::all_of(UsesOf(next, consumers_), is_result));
  }

  const FunctionBody& condition_;
  const FunctionBody& body_;
  const ConsumerLists consumers_;
  std::vector<LoopValue> values_;
};

}  // namespace

RowLoops::RowLoops(const Graph& graph, const NestedFunctions& functions) {
  const ConsumerLists consumers = ConsumersOf(graph);
  for (const auto& node : graph.nodes()) {
    if (IsWhile(*node)) Consider(*node, functions, consumers);
  }
}

void RowLoops::Consider(Node& loop, const NestedFunctions& functions,
                        const ConsumerLists& consumers) {
  Member own = {&loop};
  for (const std::string& name : functions.NeededBy(loop)) {
    for (const auto& node : functions.bodies().at(name).graph.nodes()) {
      if (!LeavesStateAlone(*node)) return;
    }
  }
  const std::vector<FunctionRef> branches = BranchesOf(loop);
  const std::optional<std::vector<LoopValue>> values =
      LoopReader(functions.bodies().at(branches[0].name),
                 functions.bodies().at(branches[1].name))
          .Read();
  if (!values || std::ranges::count(*values, LoopValue::kSource) == 0) return;
  absl::flat_hash_map<const Node*, Member> found;
  for (int i = 0; i < std::ssize(*values); ++i) {
    const LoopValue value = (*values)[i];
    if (value == LoopValue::kFixed) continue;
    for (const Consumer& use : UsesOf({&loop, i}, consumers)) {
      if (value != LoopValue::kTarget ||
          LoopOpOf(*use.node) != LoopOp::kStack ||
          use.node->attrs.Int("num_elements") >= 0)
        return;
      found[use.node] = {.loop = &loop, .rows = {0}, .outputs = {0}};
    }
    if (value == LoopValue::kCounter) {
      if (!IsInt32Constant(loop.inputs[i], 0)) return;
    } else if (value == LoopValue::kLimit) {
      own.counts.push_back(i);
    } else {
      const Output list = OriginOf(loop.inputs[i]);
      const bool is_source = value == LoopValue::kSource;
      if (LoopOpOf(*list.node) !=
              (is_source ? LoopOp::kUnstack : LoopOp::kReserve) ||
          UsesOf(list, consumers).size() != 1)
        return;
      found[list.node] =
          is_source ? Member{.loop = &loop, .rows = {0}, .outputs = {0}}
                    : Member{.loop = &loop, .counts = {1}, .outputs = {0}};
      own.rows.push_back(i);
      own.outputs.push_back(i);
    }
  }
  found[&loop] = std::move(own);
  members_.merge(found);
}

bool RowLoops::Divide(DivisionContext& context) const {
  const Node& node = context.node();
  const Member& member = members_.at(&node);
  const int64_t rows = context.probe().rows;
  for (const int input : member.counts) {
    if (context.Rank(input) != 0 || context.Ints(input) != Shape{rows} ||
        !context.Input(input).depends_on_batch)
      return false;
    context.Take(input, Sharding::Sizes(0));
  }
  for (const int input : member.rows) {
    const bool is_list = node.input_types[input].dtype == DType::kVariant;
    if (context.Input(input).held != Sharding::Rows(0) ||
        (!is_list &&
         (context.Rank(input) < 1 || context.ShapeOf(input).dims()[0] != rows)))
      return false;
    context.Take(input, Sharding::Rows(0));
  }
  for (const int output : member.outputs)
    context.Give(output, Sharding::Rows(0));
  if (LoopOpOf(node) == LoopOp::kStack && context.OutputShape().rank() > 0) {
    Shape dims = context.OutputShape().dims();
    dims[0] = rows;
    context.division().outputs[0].facts = {PartialShape(std::move(dims))};
  }
  return true;
}

bool RowLoops::DropUndivided(const GraphDivision& division) {
  absl::flat_hash_set<const Node*> dropped;
  for (const auto& [node, member] : members_) {
    if (!division.nodes[node->id].outputs[member.outputs[0]].made.is_rows())
      dropped.insert(member.loop);
  }
  absl::erase_if(members_, [&](const auto& entry) {
    return dropped.contains(entry.second.loop);
  });
  return !dropped.empty();
}

}  // namespace troupe
