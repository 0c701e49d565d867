// Sources, variables, control flow and calls.
#include "runtime/graph/shapes/shape_rules.h"

namespace troupe {
namespace {

void Constant(ShapeContext& context) {
  const Tensor value = context.attrs().TensorValue("value");
  if (value.has_value()) context.SetFacts(0, TensorFacts::Of(value));
}

void Declared(ShapeContext& context) {
  context.Set(0, context.attrs().Shape("shape"));
}

// Its empty shape may also mean an unknown one.
void OldVariable(ShapeContext& context) {
  if (context.attrs().Shape("shape").rank() > 0) Declared(context);
}

void Boundary(ShapeContext& context) {
  context.Set(0, context.attrs().Shape("_shape"));
}

// It may be fed or not.
void PlaceholderWithDefault(ShapeContext& context) {
  const PartialShape declared = context.attrs().Shape("shape");
  context.Set(0, context.trust_hints()
                     ? declared
                     : CommonShape(declared, context.Input(0)));
}

void OtherRows(ShapeContext& context) {
  Shape dims = context.Input(0).dims();
  const int64_t axis = context.attrs().Int("axis");
  if (axis < 0 || axis >= std::ssize(dims)) return;
  dims[axis] = kUnknown;
  context.SetDims(0, std::move(dims));
}

void PlaceRows(ShapeContext& context) {
  const PartialShape& rows = context.Input(0);
  if (rows.rank() < 1 || context.Input(1).rank() < 0) return;
  Shape dims = context.Input(1).dims();
  dims.insert(dims.end(), rows.dims().begin() + 1, rows.dims().end());
  context.SetDims(0, std::move(dims));
}

void UnpackBucket(ShapeContext& context) {
  for (int output = 0; output < context.num_outputs(); ++output)
    context.Set(output, context.Input(output + 1));
}

void EnsureShape(ShapeContext& context) {
  TensorFacts facts = context.Facts(0);
  facts.shape = context.SameShape(facts.shape, context.attrs().Shape("shape"));
  context.SetFacts(0, std::move(facts));
}

void PassFirstInput(ShapeContext& context) {
  for (int output = 0; output < context.num_outputs(); ++output)
    context.SetFacts(output, context.Facts(0));
}

void PassEachInput(ShapeContext& context) {
  context.SetAllFacts(context.InputFacts(0));
}

void Merge(ShapeContext& context) {
  TensorFacts facts = context.Facts(0);
  for (int input = 1; input < context.num_inputs(); ++input)
    facts = TensorFacts::Common(facts, context.Facts(input));
  context.SetFacts(0, std::move(facts));
  context.SetDims(1, {});
}

void VariableHandle(ShapeContext& context) {
  context.SetDims(0, {});
  if (context.trust_hints())
    context.SetVariableShape(0, context.attrs().Shape("shape"));
}

void ReadVariable(ShapeContext& context) {
  context.Set(0, context.Facts(0).variable_shape);
}

// Elements and lists are of the shape that this input gives, if it is believed.
template <int kElementShape>
void ListItem(ShapeContext& context) {
  if (context.trust_hints()) ShapeGivenByInput<kElementShape>(context);
}

void ListStack(ShapeContext& context) {
  const PartialShape element = context.AsShape(1);
  if (context.trust_hints() && element.has_rank())
    context.SetDims(
        0, JoinDims({context.attrs().Int("num_elements")}, element.dims()));
}

std::vector<FunctionRef> Functions(const ShapeContext& context,
                                   std::initializer_list<const char*> attrs) {
  std::vector<FunctionRef> functions;
  for (const char* name : attrs) {
    if (const AttrValue* value = context.attrs().Find(name))
      functions.insert(functions.end(), value->functions.begin(),
                       value->functions.end());
  }
  return functions;
}

void Call(ShapeContext& context) {
  for (const FunctionRef& function : Functions(context, {"f"}))
    context.SetAllFacts(context.Call(function, 0));
}

// Keeps in `facts` only what `other` has too, and says whether that changed it.
bool Weaken(std::vector<TensorFacts>& facts,
            const std::vector<TensorFacts>& other) {
  bool changed = false;
  for (size_t i = 0; i < facts.size(); ++i) {
    TensorFacts common = TensorFacts::Common(facts[i], other[i]);
    changed |= common != facts[i];
    facts[i] = std::move(common);
  }
  return changed;
}

void Branch(ShapeContext& context) {
  std::vector<TensorFacts> facts;
  for (const FunctionRef& branch :
       Functions(context, {"then_branch", "else_branch", "branches"})) {
    const std::vector<TensorFacts> results = context.Call(branch, 1);
    if (facts.empty()) facts = results;
    Weaken(facts, results);
  }
  context.SetAllFacts(std::move(facts));
}

// What holds of the first values, and of the body's results whenever it holds
// of its arguments, holds after any number of rounds.
void Loop(ShapeContext& context) {
  constexpr int kMaxTries = 6;
  const std::vector<FunctionRef> body = Functions(context, {"body"});
  if (body.size() != 1 || context.num_inputs() != context.num_outputs()) return;
  std::vector<TensorFacts> facts = context.InputFacts(0);
  for (int attempt = 0; attempt < kMaxTries; ++attempt) {
    if (!Weaken(facts, context.Call(body[0], facts)))
      return context.SetAllFacts(std::move(facts));
  }
}

void SavedModule(ShapeContext& context) {
  const std::vector<PartialShape>& shapes = context.attrs().Shapes("Sout");
  if (!context.trust_hints() || std::ssize(shapes) != context.num_outputs())
    return;
  for (int i = 0; i < context.num_outputs(); ++i) context.Set(i, shapes[i]);
}

}  // namespace

void AddFlowRules(ShapeRules& rules) {
  rules.Add("Const HostConst", Constant);
  // Variables give references, whose shapes are kept only as hints.
  rules.Add("Placeholder PlaceholderV2 TemporaryVariable VariableV2", Declared);
  rules.Add("Variable", OldVariable);
  rules.Add("_LargeConst _ReadBatch", Declared);
  rules.Add("_AllReduce _FirstTerm _ScaleSizes _Weigh", ShapeOfInput<0>);
  rules.Add("_AllGather _JoinRows _ReduceScatter _TakeRows", OtherRows);
  rules.Add("_PlaceRows", PlaceRows);
  rules.Add("_UnpackBucket", UnpackBucket);
  rules.Add("_Arg _Recv", Boundary);
  rules.Add("PlaceholderWithDefault", PlaceholderWithDefault);
  rules.Add("EnsureShape", EnsureShape);
  rules.Add(
      "DeepCopy Enter Exit GuaranteeConst Identity LoopCond NextIteration "
      "PreventGradient "
      "RefEnter RefExit RefIdentity RefNextIteration RefSwitch Snapshot "
      "StopGradient Switch XlaSetBound XlaSharding _ReadRef _SwitchN",
      PassFirstInput);
  rules.Add("IdentityN XlaOptimizationBarrier", PassEachInput);
  rules.Add("Merge RefMerge", Merge);
  rules.Add("VarHandleOp", VariableHandle);
  rules.Add("ReadVariableOp", ReadVariable);
  rules.Add("Assign", ShapeOfInput<1>);
  rules.Add(
      "AssignAdd AssignSub ApplyAdam ApplyGradientDescent ApplyMomentum "
      "ScatterAdd ScatterSub ScatterUpdate",
      ShapeOfInput<0>);
  rules.Add(
      "EmptyTensorList HashTableV2 IsVariableInitialized LookupTableSizeV2 "
      "MutableDenseHashTableV2 MutableHashTableV2 MutexV2 SummaryWriter "
      "OptionalFromValue OptionalHasValue OptionalNone ReadFile "
      "ShardedFilename TensorListFromTensor "
      "TensorListLength TensorListPushBack TensorListReserve TensorListSetItem "
      "VarIsInitializedOp",
      ScalarShape);
  rules.Add("TensorListGetItem", ListItem<2>);
  rules.Add("TensorListStack", ListStack);
  rules.Add("BatchFunction PartitionedCall StatefulPartitionedCall", Call);
  rules.Add("XlaCallModule", SavedModule);
  rules.Add("Case If StatelessCase StatelessIf", Branch);
  rules.Add("StatelessWhile While XlaWhile", Loop);
}

}  // namespace troupe
