#include "partition/distribute/replicate/shard_builder.h"

#include "runtime/core/byte_count.h"

namespace troupe {
namespace {

std::vector<Attributes::Entry> AlongAxis(int axis) {
  return {{"axis", AttrValue::Int(axis)}, {"groups", AttrValue::Int(1)}};
}

}  // namespace

void ShardBuilder::Serve(Node& node) {
  served_ = &node;
  anchor_ = nullptr;
  if (frames_.of_node[node.id] == Frames::kRoot) return;
  if (!node.inputs.empty()) {
    anchor_ = node.inputs[0].node;
  } else if (!node.control_inputs.empty()) {
    anchor_ = node.control_inputs[0];
  }
}

ShardBuilder::Role ShardBuilder::RoleOf(const Node& node) const {
  const auto found = roles_.find(&node);
  return found != roles_.end() ? found->second : Role::kOnce;
}

std::optional<Parted> ShardBuilder::PartsOf(Output tensor) const {
  const auto found = parts_.find(tensor);
  return found != parts_.end() ? std::optional(found->second) : std::nullopt;
}

const TensorFacts& ShardBuilder::FactsOf(Output tensor) const {
  const auto found = originals_.find(tensor);
  return shapes_.FactsOf(found != originals_.end() ? found->second : tensor);
}

const PartialShape& ShardBuilder::WholeShape(Output tensor) const {
  const TensorFacts& facts = FactsOf(tensor);
  return facts.variable_shape.has_rank() ? facts.variable_shape : facts.shape;
}

void ShardBuilder::SetOrigin(Output tensor, Output original) {
  if (const auto found = originals_.find(original); found != originals_.end())
    original = found->second;
  originals_[tensor] = original;
}

void ShardBuilder::Redirect(Output tensor, Output to) {
  redirections_[tensor] = to;
  SetOrigin(to, tensor);
}

void ShardBuilder::ApplyRedirections(Node& node) const {
  for (Output& input : node.inputs) {
    if (const auto found = redirections_.find(input);
        found != redirections_.end())
      input = found->second;
  }
  for (Node*& source : node.control_inputs) {
    if (const auto found = waits_.find(source); found != waits_.end())
      source = found->second;
  }
}

Output ShardBuilder::Whole(Output tensor) {
  const std::optional<Parted> parted = PartsOf(tensor);
  if (!parted) return tensor;
  if (const auto found = wholes_.find(tensor); found != wholes_.end())
    return found->second;
  const DeviceInfo& device =
      devices_[devices_.IndexOf(served_->device).value_or(0)];
  if (const PartialShape& shape = WholeShape(tensor);
      shape.IsFullyKnown() && device.memory_bytes > 0) {
    const double bytes = static_cast<double>(NumElements(shape.dims())) *
                         static_cast<double>(ElementSize(tensor.type().dtype));
    if (bytes > static_cast<double>(device.memory_bytes))
      Fail(ResourceExhausted(served_->Describe(), " needs all of '",
                             tensor.name(), "', which takes ", ByteCount(bytes),
                             " and is divided because it fits no worker; look "
                             "up some of its rows, save it in a "
                             "checkpoint, or raise the memory limit"));
  }
  const Output whole = wholes_[tensor] =
      Value(Role::kExchange, "_AllGather", {tensor}, AlongAxis(parted->axis));
  SetOrigin(whole, tensor);
  return whole;
}

Output ShardBuilder::Rows(Output tensor, Parted parted) {
  if (PartsOf(tensor) == parted) return tensor;
  const std::tuple key(tensor, parted.axis, parted.rows);
  if (const auto found = rows_.find(key); found != rows_.end())
    return found->second;
  // It is cut where it is, so that only the shares travel.
  const Output whole = Whole(tensor);
  const Output rows =
      Value(Role::kForShard, "_TakeRows", {whole, ShareOf(parted.rows)},
            AlongAxis(parted.axis));
  rows.node->device = whole.node->device;
  // In a loop it waits for the served node's input, which may be dead.
  if (anchor_ == nullptr) rows_[key] = rows;
  return rows;
}

Output ShardBuilder::ShareOf(int64_t rows) {
  if (anchor_ == nullptr && shares_.contains(rows)) return shares_[rows];
  const Output share =
      Source(Role::kForShard, "_Share", {{"rows", AttrValue::Int(rows)}});
  if (anchor_ == nullptr) shares_[rows] = share;
  return share;
}

Output ShardBuilder::ScaleSizes(Output sizes, Parted parted, bool to_whole) {
  return Value(Role::kAtShard, "_ScaleSizes", {sizes, ShareOf(parted.rows)},
               {{"axis", AttrValue::Int(parted.axis)},
                {"to_whole", AttrValue::Bool(to_whole)}});
}

Output ShardBuilder::Combine(Output term, Arithmetic combiner) {
  return Value(Role::kExchange, "_AllReduce", {term},
               {{"combiner", AttrValue::Int(static_cast<int>(combiner))}});
}

Output ShardBuilder::Mean(Output own, int64_t rows) {
  return Combine(Value(Role::kAtShard, "_Weigh", {own, ShareOf(rows)},
                       {{"inverse", AttrValue::Bool(false)}}),
                 Arithmetic::kAdd);
}

Node* ShardBuilder::Add(Role role, const char* op, std::vector<Output> inputs,
                        const std::vector<Attributes::Entry>& attrs) {
  NodeSpec spec = {
      .name = graph_.UniqueName(absl::StrCat(served_->name, "/", op)),
      .op = op,
      .inputs = std::move(inputs),
      .device = served_->device};
  for (const auto& [name, value] : attrs) spec.attrs.Set(name, value);
  const absl::StatusOr<Node*> node =
      status_.ok() ? graph_.AddNode(std::move(spec)) : status_;
  if (!node.ok()) {
    Fail(node.status());
    stand_in_.output_types.resize(2);
    return &stand_in_;
  }
  SetRole(**node, role);
  return *node;
}

Output ShardBuilder::Source(Role role, const char* op,
                            const std::vector<Attributes::Entry>& attrs) {
  Node* node = Add(role, op, {}, attrs);
  if (anchor_ != nullptr) node->AddControlInput(anchor_);
  return {node, 0};
}

}  // namespace troupe
