#include "runtime/executor/dataflow.h"

#include <algorithm>
#include <thread>

#include "runtime/kernels/queue/waiting_kernel.h"

namespace troupe {
namespace {

// The same in every process, unlike absl::Hash.
uint64_t IterationKey(uint64_t parent_key, uint64_t iteration) {
  uint64_t key = (parent_key ^ parent_key >> 31) * 0x9e3779b97f4a7c15U;
  key = (key ^ key >> 29) * 0xbf58476d1ce4e5b9U;
  return key + iteration + 1;
}

}  // namespace

absl::Status Dataflow::Call(absl::Span<Tensor> args,
                            absl::Span<Tensor> results) {
  args_ = args;
  results_ = results;
  Begin();
  absl::Status status = Advance();
  // A nested routine cannot be parked.
  for (std::chrono::microseconds pause(20); status.ok() && is_blocked();
       pause = std::min(2 * pause, std::chrono::microseconds(1000))) {
    std::this_thread::sleep_for(pause);
    status = Advance();
  }
  if (!status.ok()) Abandon();
  ResetAll(args);
  return status;
}

void Dataflow::Begin() { StartIteration(0, 0); }

void Dataflow::Abandon() {
  ResetAll(absl::MakeSpan(slots_));
  for (std::vector<Unit*>& units : ready_) units.clear();
  for (Unit& unit : units_) {
    unit.waiting = false;
    if (unit.may_wait) static_cast<WaitingKernel&>(*unit.kernel).GiveUp();
  }
  blocked_.clear();
  early_.clear();
  waiting_recvs_ = 0;
}

absl::Status Dataflow::Receive(Parcel parcel) {
  Unit* unit =
      parcel.edge < recv_of_edge_.size() ? recv_of_edge_[parcel.edge] : nullptr;
  if (unit == nullptr ||
      (parcel.tensor.has_value() &&
       parcel.tensor.dtype() != unit->node->output_types[0].dtype)) {
    return Internal(source_.program.device_name,
                    " got a tensor that its plan does not expect, on edge ",
                    parcel.edge);
  }
  if (unit->waiting && loops_[unit->loop].key == parcel.iteration) {
    unit->waiting = false;
    --waiting_recvs_;
    FinishRecv(*unit, std::move(parcel.tensor));
  } else {
    early_[{parcel.edge, parcel.iteration}] = std::move(parcel.tensor);
  }
  return absl::OkStatus();
}

absl::Status Dataflow::Advance() {
  TROUPE_RETURN_IF_ERROR(RunReady());
  // A blocked kernel may need another of this step to have had its turn.
  for (size_t next = 0; next < blocked_.size();) {
    Unit& unit = *blocked_[next];
    if (const absl::Status status = FireOrBlock(unit); !status.ok())
      return source_.Blame(*unit.node, status);
    next = unit.waiting ? next + 1 : 0;
    TROUPE_RETURN_IF_ERROR(RunReady());
  }
  if (finished() || waiting_recvs_ > 0 || is_blocked()) return absl::OkStatus();
  return InvalidArgument(
      "the graph on ", source_.program.device_name,
      " cannot finish: a loop needs its own result to start");
}

absl::Status Dataflow::RunReady() {
  bool unflushed = false;
  while (true) {
    auto* const units =
        std::find_if(ready_.begin(), ready_.end(),
                     [](const auto& list) { return !list.empty(); });
    const bool sending = units == ready_.begin();
    if (std::exchange(unflushed, sending) && !sending)
      TROUPE_RETURN_IF_ERROR(outbox_->Flush());
    if (units == ready_.end()) break;
    Unit& unit = *units->back();
    units->pop_back();
    if (const absl::Status status = Fire(unit); !status.ok()) [[unlikely]] {
      return source_.Blame(*unit.node, status);
    }
  }
  return absl::OkStatus();
}

std::vector<const Node*> Dataflow::AwaitedTransfers() const {
  std::vector<const Node*> nodes;
  for (const Unit* unit : recv_of_edge_) {
    if (unit != nullptr && unit->waiting) nodes.push_back(unit->node);
  }
  return nodes;
}

absl::Status Dataflow::Fire(Unit& unit) {
  if (unit.dead) ResetAll(unit.inputs);
  switch (unit.role) {
    case NodeRole::kOrdinary:
    case NodeRole::kConst:
      if (unit.dead) break;
      if (unit.may_wait) [[unlikely]]
        return FireOrBlock(unit);
      TROUPE_RETURN_IF_ERROR(Compute(unit));
      break;
    case NodeRole::kArg:
      unit.outputs[0] = std::move(args_[unit.port]);
      break;
    case NodeRole::kRetval:
      if (unit.dead) {
        return InvalidArgument(
            "'", unit.node->inputs[0].name(),
            "' has no value: it is on a branch that was not taken");
      }
      results_[unit.port] = std::move(unit.inputs[0]);
      break;
    case NodeRole::kSend:
      TROUPE_RETURN_IF_ERROR(Send(unit));
      break;
    case NodeRole::kRecv:
      if (auto early = early_.extract({unit.port, loops_[unit.loop].key})) {
        FinishRecv(unit, std::move(early.mapped()));
      } else {
        unit.waiting = true;
        ++waiting_recvs_;
      }
      return absl::OkStatus();
    case NodeRole::kSwitch:
      if (!unit.dead) TROUPE_RETURN_IF_ERROR(Switch(unit));
      break;
    case NodeRole::kMerge:
      unit.dead = unit.live_input < 0;
      if (unit.dead) break;
      unit.outputs[0] = std::move(unit.inputs[unit.live_input]);
      TROUPE_RETURN_IF_ERROR(
          source_.program.device->host().allocator().AllocateInto(
              unit.outputs[1], DType::kInt32, {}));
      *unit.outputs[1].data<int32_t>() = unit.live_input;
      break;
    case NodeRole::kControlTrigger:
      unit.dead = false;
      break;
    // These three hold their value until an iteration starts or the loop ends.
    case NodeRole::kNextIteration:
      TROUPE_RETURN_IF_ERROR(source_.stop.Check());
      [[fallthrough]];
    case NodeRole::kEnter:
    case NodeRole::kExit:
      if (!unit.dead) unit.outputs[0] = std::move(unit.inputs[0]);
      if (unit.role == NodeRole::kEnter &&
          --loops_[unit.inner_loop].pending_enters == 0)
        StartIteration(unit.inner_loop, 0);
      Retire(unit.loop);
      return absl::OkStatus();
  }
  Propagate(unit, unit.dead);
  Retire(unit.loop);
  return absl::OkStatus();
}

absl::Status Dataflow::Compute(Unit& unit) {
  TROUPE_RETURN_IF_ERROR(source_.stop.Check());
  absl::Status status =
      source_.trace != nullptr
          ? source_.ComputeTraced(*unit.node, *unit.kernel, *unit.context)
          : unit.kernel->Compute(*unit.context);
  ResetAll(unit.inputs);
  return status;
}

absl::Status Dataflow::FireOrBlock(Unit& unit) {
  TROUPE_RETURN_IF_ERROR(source_.stop.Check());
  for (Tensor& input : unit.inputs) TROUPE_RETURN_IF_ERROR(ToHost(input));
  auto& kernel = static_cast<WaitingKernel&>(*unit.kernel);
  TROUPE_RETURN_IF_ERROR(kernel.Try(*unit.context));
  const bool was_waiting = std::exchange(unit.waiting, kernel.is_waiting());
  if (unit.waiting) {
    if (!was_waiting) blocked_.push_back(&unit);
    return absl::OkStatus();
  }
  if (was_waiting) std::erase(blocked_, &unit);
  if (source_.trace != nullptr)
    source_.trace->push_back({unit.node, Clock::now(), Clock::now()});
  ResetAll(unit.inputs);
  Propagate(unit, /*dead=*/false);
  Retire(unit.loop);
  return absl::OkStatus();
}

absl::Status Dataflow::Switch(Unit& unit) {
  Tensor selector = std::move(unit.inputs[1]);
  TROUPE_RETURN_IF_ERROR(ToHost(selector));
  if (selector.rank() != 0)
    return InvalidArgument("the predicate must be a scalar, but has shape ",
                           selector.shape());
  // An index out of range takes the last branch.
  const auto chosen = static_cast<size_t>(selector.dtype() == DType::kBool
                                              ? int{selector.scalar<bool>()}
                                              : selector.scalar<int32_t>());
  unit.outputs[std::min(chosen, unit.outputs.size() - 1)] =
      std::move(unit.inputs[0]);
  return absl::OkStatus();
}

absl::Status Dataflow::Send(Unit& unit) {
  Tensor tensor = std::move(unit.inputs[0]);
  if (tensor.has_value() && !Program::IsDetached(tensor))
    TROUPE_RETURN_IF_ERROR(source_.program.Detach(tensor));
  if (source_.trace != nullptr)
    source_.trace->push_back({unit.node, Clock::now(), Clock::now()});
  outbox_->Add(unit.peer, {static_cast<uint32_t>(unit.port),
                           loops_[unit.loop].key, std::move(tensor)});
  return absl::OkStatus();
}

void Dataflow::FinishRecv(Unit& unit, Tensor tensor) {
  if (source_.trace != nullptr)
    source_.trace->push_back({unit.node, Clock::now(), Clock::now()});
  const bool dead = !tensor.has_value();
  unit.outputs[0] = std::move(tensor);
  Propagate(unit, dead);
  Retire(unit.loop);
}

// A data edge is dead if its output has no value, and a control edge if its
// node is.
void Dataflow::Propagate(Unit& unit, bool dead, bool keep_outputs) {
  for (const Edge& edge : unit.edges) {
    Unit& target = *edge.target;
    const bool live =
        !dead && (edge.value == nullptr || edge.value->has_value());
    // A Merge takes only its first live input.
    if (live && edge.value != nullptr &&
        (target.role != NodeRole::kMerge || target.live_input < 0)) {
      if (edge.last_use && !keep_outputs) {
        *edge.slot = std::move(*edge.value);
      } else {
        *edge.slot = *edge.value;
      }
    }
    --target.pending;
    if (target.role == NodeRole::kMerge) {
      ArriveAtMerge(target, edge.slot);
    } else {
      target.dead |= !live;
      if (target.pending == 0) MakeReady(target);
    }
  }
  if (!keep_outputs) ResetAll(unit.outputs);
}

void Dataflow::ArriveAtMerge(Unit& merge, Tensor* slot) {
  if (slot == nullptr) {
    --merge.pending_controls;
  } else if (merge.live_input < 0 && slot->has_value()) {
    merge.live_input = static_cast<int>(slot - merge.inputs.data());
  }
  if (merge.waiting && merge.pending_controls == 0 &&
      (merge.live_input >= 0 || merge.pending == 0)) {
    merge.waiting = false;
    MakeReady(merge);
  }
}

void Dataflow::StartIteration(int loop_index, uint64_t iteration) {
  Loop& loop = loops_[loop_index];
  loop.iteration = iteration;
  loop.key =
      loop_index == 0 ? 0 : IterationKey(loops_[loop.parent].key, iteration);
  loop.remaining = loop.units.size() + loop.children.size();
  for (Unit* unit : loop.units) {
    unit->pending = unit->in_edges;
    unit->dead = false;
    if (unit->role == NodeRole::kMerge) {
      unit->waiting = true;
      unit->live_input = -1;
      unit->pending_controls =
          unit->in_edges - static_cast<int>(unit->inputs.size());
    } else if (unit->in_edges == 0 && unit->role == NodeRole::kRecv &&
               early_.empty()) {
      unit->waiting = true;
      ++waiting_recvs_;
    } else if (unit->in_edges == 0) {
      MakeReady(*unit);
    }
  }
  for (Unit* enter : loop.enters)
    Propagate(*enter, !enter->outputs[0].has_value(), enter->is_constant);
  for (Unit* next : loop.next_iterations)
    Propagate(*next, !next->outputs[0].has_value());
  for (int child : loop.children) {
    // Where a loop has only transfers on this device, nothing enters it here.
    loops_[child].pending_enters = loops_[child].enters.size();
    if (loops_[child].enters.empty()) StartIteration(child, 0);
  }
}

void Dataflow::Retire(int loop_index) {
  Loop& loop = loops_[loop_index];
  if (--loop.remaining > 0 || loop_index == 0) return;
  const auto is_live = [](const Unit* unit) {
    return unit->outputs[0].has_value();
  };
  if (std::any_of(loop.next_iterations.begin(), loop.next_iterations.end(),
                  is_live)) {
    return StartIteration(loop_index, loop.iteration + 1);
  }
  for (Unit* enter : loop.enters) enter->outputs[0].Reset();
  for (Unit* exit : loop.exits) Propagate(*exit, !is_live(exit));
  Retire(loop.parent);
}

}  // namespace troupe
