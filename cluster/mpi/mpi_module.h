// What Troupe uses of MPI, in types that are the same for every MPI.
//
// MPI's own types and constants differ between Open MPI and the MPICH family.
// So only module/module.cc sees them, and it is compiled once for each. A
// module is linked to no MPI library: load_mpi.h finds one at run time.
#ifndef TROUPE_CLUSTER_MPI_MPI_MODULE_H_
#define TROUPE_CLUSTER_MPI_MPI_MODULE_H_

#include <cstdint>

namespace troupe {

// As thread-safe as MPI was started. An error within MPI ends the job.
class MpiModule {
 public:
  // Goes up with every change to this class.
  static constexpr int kVersion = 1;

  enum class Communicator : uint64_t {};
  enum class Request : uint64_t {};

  struct Envelope {
    int rank = 0;
    int tag = 0;
    int bytes = 0;
  };

  // The first line of what the library says of itself, cut to fit.
  virtual void Describe(char* text, int size) const = 0;

  virtual bool IsInitialized() const = 0;
  virtual bool IsFinalized() const = 0;
  virtual void Initialize() const = 0;
  virtual bool AllowsThreads() const = 0;
  // Calls `callback(state)` at the start of MPI_Finalize.
  virtual void AtFinalize(void (*callback)(void*), void* state) const = 0;
  virtual void Finalize() const = 0;
  virtual void Abort() const = 0;

  // `address` is that of an MPI_Comm, or null for MPI_COMM_WORLD.
  virtual Communicator CommunicatorAt(const void* address) const = 0;
  virtual bool IsNull(Communicator ranks) const = 0;
  virtual bool IsBetweenGroups(Communicator ranks) const = 0;
  virtual int Rank(Communicator ranks) const = 0;
  virtual int Size(Communicator ranks) const = 0;

  // These are collective, and wait.
  virtual Communicator Duplicate(Communicator ranks) const = 0;
  virtual Communicator ThoseOnThisMachine(Communicator ranks) const = 0;
  virtual void Free(Communicator ranks) const = 0;
  virtual void Broadcast(void* bytes, int size, int root,
                         Communicator ranks) const = 0;
  virtual void GatherAll(const void* own, int size, void* all,
                         Communicator ranks) const = 0;
  virtual int Least(int own, Communicator ranks) const = 0;

  virtual Request StartSend(const void* bytes, int size, int rank, int tag,
                            Communicator ranks) const = 0;
  virtual Request StartReceive(void* bytes, int size, int rank, int tag,
                               Communicator ranks) const = 0;
  virtual Request StartBarrier(Communicator ranks) const = 0;
  virtual Request StartSum(int64_t* values, int count,
                           Communicator ranks) const = 0;
  // True only once, since the request is then gone.
  virtual bool IsDone(Request request) const = 0;

  // A receive from any rank and with any tag, which can be posted again.
  virtual Request NewListener(void* bytes, int size,
                              Communicator ranks) const = 0;
  virtual void Post(Request listener) const = 0;
  virtual bool HasHeard(Request listener, Envelope& envelope) const = 0;
  virtual void FreeListener(Request listener, bool is_posted) const = 0;

 protected:
  ~MpiModule() = default;
};

}  // namespace troupe

// Null unless the module is of that version.
extern "C" const troupe::MpiModule* TroupeMpiModule(int version);

#endif  // TROUPE_CLUSTER_MPI_MPI_MODULE_H_
