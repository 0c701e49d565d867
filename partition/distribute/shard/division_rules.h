// What the rule for dividing an op sees, and the tables of rules. An op that
// has no rule, or whose rule declines, is computed whole by every replica, so a
// missing rule costs time and never changes a result.
#ifndef TROUPE_PARTITION_DISTRIBUTE_SHARD_DIVISION_RULES_H_
#define TROUPE_PARTITION_DISTRIBUTE_SHARD_DIVISION_RULES_H_

#include <optional>
#include <vector>

#include "partition/distribute/shard/probe.h"
#include "partition/distribute/shard/sharding.h"
#include "runtime/graph/ops/rules_by_op.h"

namespace troupe {

class DivisionContext;

// Says whether it has divided the node.
using DivisionRule = bool (*)(DivisionContext&);
using DivisionRules = RulesByOp<DivisionRule>;

// One attempt to divide a node. It starts with all inputs and outputs whole,
// and with the outputs' shapes inferred. A rule for rows is given a leader: an
// input of known rank that is held by rows. If a rule declines, the context is
// thrown away. It belongs to the thread of one pass.
class DivisionContext {
 public:
  DivisionContext(const Node& node,
                  const std::vector<const ShardedTensor*>& inputs,
                  const Probe& probe, Division whole, int leader = -1)
      : node_(node),
        inputs_(inputs),
        probe_(probe),
        division_(std::move(whole)),
        leader_(leader) {}

  const Node& node() const { return node_; }

  const Attributes& attrs() const { return node_.attrs; }
  const Probe& probe() const { return probe_; }
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(division_.outputs.size()); }

  const ShardedTensor& Input(int input) const { return *inputs_[input]; }
  const PartialShape& ShapeOf(int input) const {
    return Input(input).facts.shape;
  }
  int Rank(int input) const { return ShapeOf(input).rank(); }
  const PartialShape& OutputShape() const {
    return division_.outputs[0].facts.shape;
  }
  std::optional<Shape> Ints(int input) const;
  // The axes that an input lists, counted from the start of `rank` axes.
  std::optional<Shape> Axes(int input, int rank) const;
  // The same, if it lists just one.
  std::optional<int> Axis(int input, int rank) const;

  int leader() const { return leader_; }
  int axis() const { return Input(leader_).held.axis; }
  int64_t groups() const {
    return leader_ < 0 ? 1 : Input(leader_).held.groups;
  }

  void Take(int input, Sharding sharding) {
    division_.inputs[input] = sharding;
  }
  // Takes it whole if it lacks that axis, or is broadcast along it.
  void TakeRows(int input, int axis);
  void Give(int output, Sharding sharding);
  void GiveRows(int output, int axis);

  Division& division() { return division_; }

  // Applies the rule for the node's op. False also if it has none.
  bool Apply(const DivisionRules& rules) {
    const DivisionRule rule = rules.Find(node_.op);
    return rule != nullptr && rule(*this);
  }

 private:
  const Node& node_;
  const std::vector<const ShardedTensor*>& inputs_;
  const Probe& probe_;
  Division division_;
  const int leader_;
};

struct DivisionRuleBook {
  static const DivisionRuleBook& Get();

  // Applies the rule that the op's traits imply, or else its own.
  bool DivideRows(DivisionContext& context) const;
  // The same for an axis that is not the batch's, which the probe cannot know.
  bool DivideAnyAxis(DivisionContext& context) const;

  // Ops that pass on, store or measure a tensor in any sharding.
  DivisionRules carriers;
  // Ops that have an input held by rows.
  DivisionRules rows;
  // The same, where the rule goes by ranks and attributes alone.
  DivisionRules any_axis;
  // Ops that have none, but whose output grows with the batch.
  DivisionRules sources;
  // Ops that have a partial input, and are linear in it.
  DivisionRules linear;
};

// Input 0 leads, and its rows end up along `to` of every output.
bool MoveRows(DivisionContext& context, std::optional<int> to);
// The same, along the axis that they have.
inline bool LeaveRows(DivisionContext& context) {
  return MoveRows(context, context.axis());
}

// The rules for rows that traits imply.
bool DivideElementwise(DivisionContext& context);
bool DivideReduction(DivisionContext& context);

// One for each file.
void AddArrayDivisions(DivisionRuleBook& rules);
void AddCarrierDivisions(DivisionRuleBook& rules);
void AddMathDivisions(DivisionRuleBook& rules);
void AddNnDivisions(DivisionRuleBook& rules);
void AddTextDivisions(DivisionRuleBook& rules);

}  // namespace troupe

#endif  // TROUPE_PARTITION_DISTRIBUTE_SHARD_DIVISION_RULES_H_
