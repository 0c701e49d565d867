#ifndef TROUPE_RUNTIME_EXECUTOR_DATAFLOW_H_
#define TROUPE_RUNTIME_EXECUTOR_DATAFLOW_H_

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/executor/program.h"
#include "runtime/messaging/transport.h"

namespace troupe {

struct Frames;

// Where a step's `_Send` nodes put their tensors.
class Outbox {
 public:
  virtual ~Outbox() = default;
  virtual void Add(int peer, Parcel parcel) = 0;
  // Called after a run of Adds, before the step computes on or parks.
  virtual absl::Status Flush() = 0;
};

// Runs a graph that waits or branches, by pending counts, on one thread at a
// time.
//
// A loop runs one iteration at a time, so a frame has one live instance and all
// state is flat. Every node of a frame fires exactly once in each iteration,
// dead if need be: an Enter that is not constant is dead after the first
// iteration, and a NextIteration is dead in the first. So a Merge needs no rule
// for back edges, and every Send has its Recv. A loop goes on while any of its
// NextIteration nodes is live.
class Dataflow final : public Routine {
 public:
  // `outbox` may be null if the graph has no transfers.
  static absl::StatusOr<std::unique_ptr<Dataflow>> Bind(
      const Graph& graph, const std::string& scope, FunctionSource& source,
      Outbox* outbox);

  absl::Status Call(absl::Span<Tensor> args,
                    absl::Span<Tensor> results) override;

  // A step with transfers: Begin, then Receive and Advance until it is
  // finished. After an error, or to give it up, call Abandon.
  void Begin();
  absl::Status Receive(Parcel parcel);
  absl::Status Advance();  // Runs all that is ready.
  bool finished() const { return loops_[0].remaining == 0; }
  void Abandon();

  // Whether a kernel waits for another step. Nothing says when it can go on, so
  // Advance must be called again from time to time.
  bool is_blocked() const { return !blocked_.empty(); }

  // The `_Recv` nodes that the step is parked on.
  std::vector<const Node*> AwaitedTransfers() const;

 private:
  // Ready nodes run in this order. The last is for nested routines in a graph
  // that takes locks, since one might wait for a lock that the graph holds.
  enum Urgency : uint8_t {
    kSend,
    kLeadsToSend,
    kNormal,
    kUpdate,
    kCall,
    kUrgencies
  };

  struct Unit;

  struct Edge {
    Unit* target;
    Tensor* value;  // Both null on a control edge.
    Tensor* slot;
    bool last_use;
  };

  // A node, and its state in the current iteration.
  struct Unit {
    int pending = 0;  // Edges that have yet to arrive.
    bool dead = false;
    bool may_wait = false;  // Its kernel is a WaitingKernel.
    bool waiting = false;   // Recv: for its tensor. Merge: to fire. Or blocked.
    NodeRole role = NodeRole::kOrdinary;
    Urgency urgency = kNormal;
    int pending_controls = 0;  // This and the next: Merge only.
    int live_input = -1;

    int in_edges = 0;
    int loop = 0;
    int inner_loop = 0;        // Enter: the loop that it enters.
    bool is_constant = false;  // Enter.
    int port = 0;  // The index of an argument or result; a transfer's edge.
    int peer = 0;
    absl::Span<Tensor> inputs;
    absl::Span<Tensor> outputs;
    absl::Span<const Edge> edges;
    std::unique_ptr<Kernel> kernel;
    std::optional<KernelContext> context;
    const Node* node = nullptr;
  };

  // A frame. The first is the whole graph, which has one iteration.
  struct Loop {
    int parent = 0;
    std::vector<Unit*> units;
    std::vector<Unit*> enters;  // These run in the parent.
    std::vector<Unit*> next_iterations;
    std::vector<Unit*> exits;
    std::vector<int> children;

    size_t pending_enters = 0;
    size_t remaining = 0;  // Units and children that have yet to finish.
    uint64_t iteration = 0;
    uint64_t key = 0;  // Parcel::iteration for this iteration.
  };

  Dataflow(FunctionSource& source, Outbox* outbox)
      : source_(source), outbox_(outbox) {}

  // In dataflow_binding.cc.
  absl::Status BindUnit(const Node& node, const std::string& scope);
  void BindLoops(const Frames& frames);
  void BindEdges(const Graph& graph);
  absl::Status BindTransfers(const Graph& graph);

  absl::Status Fire(Unit& unit);
  absl::Status Compute(Unit& unit);
  absl::Status FireOrBlock(Unit& unit);
  absl::Status RunReady();
  absl::Status Switch(Unit& unit);
  absl::Status Send(Unit& unit);
  void FinishRecv(Unit& unit, Tensor tensor);
  void Propagate(Unit& unit, bool dead, bool keep_outputs = false);
  void ArriveAtMerge(Unit& merge, Tensor* slot);
  void Retire(int loop_index);
  void StartIteration(int loop_index, uint64_t iteration);
  void MakeReady(Unit& unit) { ready_[unit.urgency].push_back(&unit); }

  FunctionSource& source_;
  Outbox* outbox_;
  std::vector<Unit> units_;  // By node id.
  std::vector<Loop> loops_;
  std::vector<Edge> edges_;
  std::vector<Tensor> slots_;  // Each unit's inputs, then its outputs.
  std::vector<DType> slot_types_;
  std::vector<KernelContext::Input> kernel_inputs_;
  std::vector<Unit*> recv_of_edge_;

  std::array<std::vector<Unit*>, kUrgencies> ready_;
  // Came before their Recv was ready.
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, Tensor> early_;
  int waiting_recvs_ = 0;
  std::vector<Unit*> blocked_;  // In the order in which they came to wait.
  absl::Span<Tensor> args_;
  absl::Span<Tensor> results_;
};

}  // namespace troupe

#endif  // TROUPE_RUNTIME_EXECUTOR_DATAFLOW_H_
