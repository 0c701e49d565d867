#include "partition/distribute/replicate/shard_rules.h"

#include <algorithm>

#include "partition/distribute/shard/division_rules.h"
#include "partition/distribute/shard/effects.h"
#include "partition/place/place.h"
#include "runtime/graph/shapes/shape_rules.h"
#include "runtime/graph/state_kind.h"

namespace troupe {
namespace {

using ShardRole = ShardBuilder::Role;

// A smaller sum over the replicas travels with others, and is cut afterwards.
constexpr int64_t kLeastScatteredElements = 1 << 16;

void GiveParts(Node& node, Parted parted, ShardBuilder& build) {
  WorkOnShards(node, build);
  for (int index = 0; index < std::ssize(node.output_types); ++index)
    build.SetParts({&node, index}, parted);
}

bool PassOn(Node& node, ShardBuilder& build) {
  const std::optional<Parted> parted = build.PartsOf(node.inputs[0]);
  if (!parted) return false;
  if (node.role == NodeRole::kSwitch)
    node.inputs[1] = build.Whole(node.inputs[1]);
  GiveParts(node, *parted, build);
  return true;
}

// Every shard gives the same, once its own size is scaled.
template <bool kCountsRows>
bool MeasureShard(Node& node, ShardBuilder& build) {
  WorkOnShards(node, build);
  for (int index = 0; kCountsRows && index < std::ssize(node.output_types);
       ++index) {
    if (const std::optional<Parted> parted = build.PartsOf(node.inputs[index]))
      build.Redirect({&node, index}, build.ScaleSizes({&node, index}, *parted,
                                                      /*to_whole=*/true));
  }
  return true;
}

Node* OwnIndices(Output indices, Parted parted, ShardBuilder& build,
                 std::optional<Output> segments = std::nullopt) {
  std::vector<Output> inputs = {indices, build.ShareOf(parted.rows)};
  if (segments) inputs.push_back(*segments);
  return build.Add(ShardRole::kForShard, "_OwnIndices", std::move(inputs));
}

// Leaves a shard the indices that are its own, and the rows that go with them.
void TakeOwnRows(Output& indices, Output& rows, Parted parted,
                 ShardBuilder& build,
                 std::optional<Output> segments = std::nullopt) {
  const Output all = build.Whole(indices);
  Node* own = OwnIndices(all, parted, build, segments);
  rows = build.Value(ShardRole::kForShard, "_PickRows",
                     {build.Whole(rows), all, {own, 1}});
  indices = {own, 0};
}

bool LookUpInShards(Node& node, ShardBuilder& build) {
  const std::optional<Parted> parted = build.PartsOf(node.inputs[0]);
  const int rank = build.FactsOf(node.inputs[1]).shape.rank();
  if (!parted || (parted->axis > 0 && rank < 0) ||
      node.attrs.Int("batch_dims") != 0 ||
      (node.inputs.size() > 2 &&
       KnownElements(build.FactsOf(node.inputs[2])) != Shape{0}))
    return false;
  const Output indices = node.inputs[1] = build.Whole(node.inputs[1]);
  if (parted->axis > 0) {
    // Each shard has its part of every row.
    GiveParts(node, {parted->axis - 1 + rank, parted->rows}, build);
    build.Redirect({&node, 0}, build.Whole({&node, 0}));
    return true;
  }
  Node* own = OwnIndices(indices, *parted, build);
  node.inputs[1] = {own, 0};
  WorkOnShards(node, build);
  const auto join = [&](Output part) {
    return build.Value(
        ShardRole::kExchange, "_AllGather", {part},
        {{"axis", AttrValue::Int(0)}, {"groups", AttrValue::Int(1)}});
  };
  build.Redirect({&node, 0},
                 build.Value(ShardRole::kOnce, "_PlaceRows",
                             {join({&node, 0}), indices, join({own, 1})}));
  return true;
}

// A variable for one run, which starts with `value`, of the kind of `like`.
Output TemporaryVariable(Output value, Output like, ShardRole role,
                         ShardBuilder& build) {
  std::vector<Attributes::Entry> attrs = {
      {"dtype", AttrValue::Type(value.type().dtype)},
      {"shape", AttrValue::Shape(PartialShape())}};
  if (like.type().is_ref)
    return build.Value(role, "Assign",
                       {build.Source(role, "TemporaryVariable", attrs), value},
                       {{"validate_shape", AttrValue::Bool(false)}});
  attrs.emplace_back("shared_name", AttrValue::String(kAnonymousName));
  const Output handle = build.Source(role, "VarHandleOp", attrs);
  Node* assigned = build.Add(role, "AssignVariableOp", {handle, value});
  const Output ready = build.Value(role, "Identity", {handle});
  ready.node->AddControlInput(assigned);
  return ready;
}

Output ReadVariable(Output handle, DType dtype, std::vector<Node*> after,
                    ShardRole role, ShardBuilder& build) {
  const Output value = handle.type().is_ref
                           ? build.Value(role, "_ReadRef", {handle})
                           : build.Value(role, "ReadVariableOp", {handle},
                                         {{"dtype", AttrValue::Type(dtype)}});
  value.node->control_inputs = std::move(after);
  return value;
}

// The input that has a write's new values, its terms or its gradient.
std::optional<int> WrittenInput(const Node& node) {
  for (const char* name : {"grad", "delta", "updates", "value"}) {
    if (const std::optional<int> input = node.InputNamed(name)) return input;
  }
  return std::nullopt;
}

// An optimizer's op may take a whole variable beside divided slots. Each shard
// then updates a copy of its rows, and these are joined and written back.
void LendRows(Node& node, int input, Parted parted, std::vector<Node*>& written,
              ShardBuilder& build) {
  const Output variable = node.inputs[input];
  const DType dtype = node.attrs.Type("T");
  const Output before = ReadVariable(variable, dtype, node.control_inputs,
                                     ShardRole::kOnce, build);
  node.inputs[input] = TemporaryVariable(build.Rows(before, parted), variable,
                                         ShardRole::kAtShard, build);
  const Output after = ReadVariable(node.inputs[input], dtype, {&node},
                                    ShardRole::kAtShard, build);
  build.SetParts(after, parted);
  written.push_back(build.Add(
      ShardRole::kOnce, variable.type().is_ref ? "Assign" : "AssignVariableOp",
      {variable, build.Whole(after)}));
  if (input == 0 && variable.type().is_ref)
    build.Redirect({&node, 0}, {written.back(), 0});
}

bool WriteShards(Node& node, ShardBuilder& build) {
  std::optional<Parted> parted;
  PartialShape shape;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const std::optional<Parted> own = build.PartsOf(node.inputs[input]);
    if (!own || !CarriesHandle(node.input_types[input])) continue;
    if (parted && parted != own) return false;
    parted = own;
    shape = build.WholeShape(node.inputs[input]);
  }
  const std::optional<int> indices = node.InputNamed("indices");
  if (!parted || (indices && parted->axis != 0)) return false;
  const int written = *WrittenInput(node);
  Output& value = node.inputs[written];
  if (indices) {
    TakeOwnRows(node.inputs[*indices], value, *parted, build);
  } else if (build.PartsOf(value) != parted ||
             build.FactsOf(value).shape != shape) {
    // A divided variable cannot change its shape.
    value = build.Rows(
        build.Value(ShardRole::kOnce, "EnsureShape", {build.Whole(value)},
                    {{"shape", AttrValue::Shape(shape)}}),
        *parted);
  }
  std::vector<Node*> write_backs;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (input == written || input == indices) continue;
    if (!CarriesHandle(node.input_types[input])) {
      node.inputs[input] = build.Whole(node.inputs[input]);
    } else if (!build.PartsOf(node.inputs[input])) {
      LendRows(node, input, *parted, write_backs, build);
    }
  }
  GiveParts(node, *parted, build);
  if (write_backs.empty()) return true;
  Node* done = build.Add(ShardRole::kOnce, "NoOp", {});
  done->control_inputs = write_backs;
  build.RedirectWaits(node, done);
  return true;
}

// What the rules of a batch make of the node, if `leader` is divided along
// `axis`.
std::optional<Division> DivisionBy(Node& node, int leader, int axis,
                                   const ShardBuilder& build) {
  std::vector<ShardedTensor> tensors(node.inputs.size());
  std::vector<const ShardedTensor*> inputs;
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].facts = build.FactsOf(node.inputs[i]);
    // A loop's values have no known shape, but the plain product takes only
    // matrices.
    if (!tensors[i].facts.shape.has_rank() &&
        node.attrs.Find("transpose_a") != nullptr)
      tensors[i].facts.shape =
          PartialShape(Shape(2, PartialShape::kUnknownDim));
    inputs.push_back(&tensors[i]);
  }
  if (axis >= tensors[leader].facts.shape.rank() ||
      node.output_types.size() != 1)
    return std::nullopt;
  tensors[leader].held = Sharding::Rows(axis);
  Division whole = {.inputs = std::vector<Sharding>(inputs.size()),
                    .outputs = {{.facts = build.FactsOf({&node, 0})}}};
  const Probe no_batch;
  DivisionContext context(node, inputs, no_batch, std::move(whole), leader);
  if (!DivisionRuleBook::Get().DivideAnyAxis(context)) return std::nullopt;
  return std::move(context.division());
}

void Apply(Node& node, const Division& division, int64_t rows,
           ShardBuilder& build) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Sharding& wanted = division.inputs[i];
    node.inputs[i] = wanted.is_rows()
                         ? build.Rows(node.inputs[i], {wanted.axis, rows})
                         : build.Whole(node.inputs[i]);
  }
  WorkOnShards(node, build);
  const Output output = {&node, 0};
  const Sharding& made = division.outputs[0].made;
  if (made.is_rows()) {
    build.SetParts(output, {made.axis, rows});
  } else {
    build.Redirect(output, made.is_own()
                               ? build.Mean(output, rows)
                               : build.Combine(output, division.combiner));
  }
}

// The largest divided input leads, since the others may have to be joined.
bool ComputeOnShards(Node& node, ShardBuilder& build) {
  const auto size = [&](Output input) {
    return build.PartsOf(input)
               ? std::max<int64_t>(
                     NumElements(build.FactsOf(input).shape.dims()), 0)
               : -1;
  };
  const auto leader = std::ranges::max_element(node.inputs, {}, size);
  const Parted parted = *build.PartsOf(*leader);
  const int64_t elements = size(*leader);
  const std::optional<Division> division = DivisionBy(
      node, static_cast<int>(leader - node.inputs.begin()), parted.axis, build);
  if (!division) return false;
  // A term may overflow a narrow type where the sum does not.
  const DType dtype = node.output_types[0].dtype;
  if (!division->outputs[0].made.is_rows() && IsFloating(dtype) &&
      ElementSize(dtype) < 4)
    return false;
  Apply(node, *division, parted.rows, build);
  // What a product makes of the weights belongs to the stage again.
  const Output output = {&node, 0};
  if (node.traits().cost == OpCost::kProduct && build.PartsOf(output) &&
      size(output) != elements)
    build.Redirect(output, build.Whole(output));
  return true;
}

using SourceRule = bool (*)(Graph&, Node&, Parted, ShardBuilder&);

bool FillShards(Graph& /*graph*/, Node& node, Parted parted,
                ShardBuilder& build) {
  node.inputs[0] = build.ScaleSizes(node.inputs[0], parted, /*to_whole=*/false);
  GiveParts(node, parted, build);
  return true;
}

bool SumSegmentsInShards(Graph& /*graph*/, Node& node, Parted parted,
                         ShardBuilder& build) {
  if (parted.axis != 0) return false;
  TakeOwnRows(node.inputs[1], node.inputs[0], parted, build, node.inputs[2]);
  node.inputs[2] = build.ScaleSizes(node.inputs[2], parted, /*to_whole=*/false);
  GiveParts(node, parted, build);
  return true;
}

// Each shard draws the very numbers that its rows have on one machine. A stream
// stays one, under the node's name.
bool DrawShards(Graph& graph, Node& node, Parted parted,
                const char* distribution, ShardBuilder& build) {
  const DType dtype = node.output_types[0].dtype;
  if (parted.axis != 0 || !IsFloating(dtype) || node.attrs.Bool(kOwnDrawsAttr))
    return false;
  std::vector<Output> inputs = node.inputs;
  if (inputs.size() < 4) {
    Node* start = &node;
    if (IsStatefulRandom(node)) {
      Attributes attrs = node.attrs;
      for (const char* stale : {"dtype", "_output_shapes"}) attrs.Erase(stale);
      build.Fail(
          graph.Replace(&node, "_ReserveRandom", inputs, std::move(attrs)));
    } else {
      start = build.Add(ShardRole::kOnce, "StatelessRandomGetKeyCounter",
                        {inputs[1]});
    }
    inputs = {inputs[0],
              {start, 0},
              {start, 1},
              build.Source(ShardRole::kOnce, "StatelessRandomGetAlg", {})};
  }
  inputs.push_back(build.ShareOf(parted.rows));
  const Output rows =
      build.Value(ShardRole::kAtShard, "_RandomRows", std::move(inputs),
                  {{"dtype", AttrValue::Type(dtype)},
                   {"distribution", AttrValue::String(distribution)}});
  rows.node->control_inputs = node.control_inputs;
  build.SetParts(rows, parted);
  build.Redirect({&node, 0}, rows);
  build.RedirectWaits(node, rows.node);
  return true;
}

// A product can give rows of its result from rows of one of its factors.
bool MultiplyInShards(Node& node, Parted parted, ShardBuilder& build) {
  for (int leader = 0; leader < std::ssize(node.inputs); ++leader) {
    const Shape& dims = build.FactsOf(node.inputs[leader]).shape.dims();
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      const std::optional<Division> division =
          DivisionBy(node, leader, axis, build);
      if (!division || dims[axis] != parted.rows ||
          division->outputs[0].made != Sharding::Rows(parted.axis))
        continue;
      Apply(node, *division, parted.rows, build);
      return true;
    }
  }
  return false;
}

bool ScatterSum(Graph& graph, Node& node, Parted parted, ShardBuilder& build) {
  if (CombinerOf(node) != Arithmetic::kAdd ||
      NumElements(build.FactsOf({&node, 0}).shape.dims()) <
          kLeastScatteredElements)
    return false;
  Attributes attrs;
  attrs.Set("axis", AttrValue::Int(parted.axis));
  attrs.Set("rows", AttrValue::Int(parted.rows));
  build.Fail(
      graph.Replace(&node, "_ReduceScatter", node.inputs, std::move(attrs)));
  GiveParts(node, parted, build);
  return true;
}

}  // namespace

bool FollowShards(Node& node, ShardBuilder& build) {
  using Rule = bool (*)(Node&, ShardBuilder&);
  static const auto* const kRules = new RulesByOp<Rule>{
      {"Gather GatherV2 ResourceGather", LookUpInShards},
      {"Shape ShapeN Size VariableShape", MeasureShard</*kCountsRows=*/true>},
      {"DestroyResourceOp DisableCopyOnRead IsVariableInitialized Rank "
       "VarIsInitializedOp",
       MeasureShard</*kCountsRows=*/false>}};
  if (const Rule rule = kRules->Find(node.op)) return rule(node, build);
  if (PassesOnUnchanged(node) || node.traits().reads == Reads::kValue)
    return PassOn(node, build);
  if (CanWriteShards(node)) return WriteShards(node, build);
  return HasOnlyValues(node) && ComputeOnShards(node, build);
}

bool MakeInShards(Graph& graph, Node& node, Parted parted, bool among_replicas,
                  ShardBuilder& build) {
  static const auto* const kRules = new RulesByOp<SourceRule>{
      {"Fill", FillShards}, {"UnsortedSegmentSum", SumSegmentsInShards}};
  static const auto* const kDistributions = new RulesByOp<const char*>{
      {"RandomUniform StatelessRandomUniform StatelessRandomUniformV2",
       "uniform"},
      {"RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2",
       "normal"},
      {"TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2",
       "truncated"}};
  if (const SourceRule rule = kRules->Find(node.op))
    return rule(graph, node, parted, build);
  if (const char* distribution = kDistributions->Find(node.op))
    return DrawShards(graph, node, parted, distribution, build);
  const bool is_outer_product =
      node.traits().is_elementwise() &&
      std::ranges::none_of(node.inputs, [&](Output input) {
        return build.FactsOf(input).shape == build.FactsOf({&node, 0}).shape;
      });
  if (is_outer_product) return MultiplyInShards(node, parted, build);
  if (among_replicas)
    return Directs(node, Directive::kAllReduce) &&
           ScatterSum(graph, node, parted, build);
  return node.traits().cost == OpCost::kProduct &&
         MultiplyInShards(node, parted, build);
}

void GiveWholeInputs(Node& node, ShardBuilder& build) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    Output& input = node.inputs[i];
    const std::optional<Parted> parted = build.PartsOf(input);
    if (!parted) continue;
    if (!CarriesHandle(node.input_types[i])) {
      input = build.Whole(input);
    } else if (node.traits().reads != Reads::kNothing &&
               node.attrs.Find("dtype") != nullptr) {
      const Output rows =
          ReadVariable(input, node.attrs.Type("dtype"), node.control_inputs,
                       ShardRole::kAtShard, build);
      build.SetParts(rows, *parted);
      build.SetOrigin(rows, input);
      input =
          TemporaryVariable(build.Whole(rows), input, ShardRole::kOnce, build);
    } else {
      build.Fail(Unimplemented(
          node.Describe(), " cannot use the variable '", input.name(),
          "', which is divided among workers; raise the memory limit so that "
          "it fits one, and do without shard_optimizer"));
    }
  }
}

void WorkOnShards(Node& node, ShardBuilder& build) {
  build.SetRole(node, ShardRole::kAtShard);
  // An exchange's only says how it should travel.
  if (!IsExchange(node)) node.attrs.Erase("_output_shapes");
}

// The ops that pick elements by more than their row have `bad_indices_policy`
// or `begin`.
bool CanWriteShards(const Node& node) {
  return WritesVariable(node) && WrittenInput(node) &&
         !node.InputNamed("begin") &&
         node.schema->FindAttr("bad_indices_policy") == nullptr;
}

}  // namespace troupe
