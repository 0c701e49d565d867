// MpiModule for the MPI whose header the build finds first.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "cluster/mpi/mpi_module.h"

namespace troupe {
namespace {

// MPI's handles are pointers or ints.
template <typename To, typename From>
To Recast(From from) {
  To to{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle may be a pointer.
  std::memcpy(&to, &from, std::min(sizeof(To), sizeof(From)));
  return to;
}

MPI_Comm Own(MpiModule::Communicator ranks) { return Recast<MPI_Comm>(ranks); }
MPI_Request Own(MpiModule::Request request) {
  return Recast<MPI_Request>(request);
}

// What a function of MPI writes to its last argument.
template <typename Result, typename Function, typename... Arguments>
Result Ask(Function function, Arguments... arguments) {
  Result result{};
  function(arguments..., &result);
  return result;
}

template <typename Function, typename... Arguments>
MpiModule::Request Start(Function function, Arguments... arguments) {
  return Recast<MpiModule::Request>(Ask<MPI_Request>(function, arguments...));
}

class Module final : public MpiModule {
 public:
  void Describe(char* text, int size) const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> whole{};
    Ask<int>(MPI_Get_library_version, whole.data());
    std::snprintf(text, size, "%.*s",
                  static_cast<int>(std::strcspn(whole.data(), ",\n")),
                  whole.data());
  }

  bool IsInitialized() const override { return Ask<int>(MPI_Initialized) != 0; }
  bool IsFinalized() const override { return Ask<int>(MPI_Finalized) != 0; }
  void Initialize() const override {
    Ask<int>(MPI_Init_thread, nullptr, nullptr, MPI_THREAD_MULTIPLE);
  }
  bool AllowsThreads() const override {
    return Ask<int>(MPI_Query_thread) >= MPI_THREAD_MULTIPLE;
  }

  // MPI deletes the attributes of MPI_COMM_SELF before anything else.
  void AtFinalize(void (*callback)(void*), void* state) const override {
    const auto run = [](MPI_Comm /*ranks*/, int /*key*/, void* state,
                        void* callback) {
      reinterpret_cast<void (*)(void*)>(callback)(state);
      return MPI_SUCCESS;
    };
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run, &key,
                           reinterpret_cast<void*>(callback));
    MPI_Comm_set_attr(MPI_COMM_SELF, key, state);
    MPI_Comm_free_keyval(&key);
  }
  void Finalize() const override { MPI_Finalize(); }
  void Abort() const override { MPI_Abort(MPI_COMM_WORLD, 1); }

  Communicator CommunicatorAt(const void* address) const override {
    return Recast<Communicator>(address != nullptr
                                    ? *static_cast<const MPI_Comm*>(address)
                                    : MPI_COMM_WORLD);
  }
  bool IsNull(Communicator ranks) const override {
    return Own(ranks) == MPI_COMM_NULL;
  }
  bool IsBetweenGroups(Communicator ranks) const override {
    return Ask<int>(MPI_Comm_test_inter, Own(ranks)) != 0;
  }
  int Rank(Communicator ranks) const override {
    return Ask<int>(MPI_Comm_rank, Own(ranks));
  }
  int Size(Communicator ranks) const override {
    return Ask<int>(MPI_Comm_size, Own(ranks));
  }

  Communicator Duplicate(Communicator ranks) const override {
    MPI_Comm copy = Ask<MPI_Comm>(MPI_Comm_dup, Own(ranks));
    // MPI's state is undefined after an error, so no call is to return one.
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_ARE_FATAL);
    return Recast<Communicator>(copy);
  }
  Communicator ThoseOnThisMachine(Communicator ranks) const override {
    return Recast<Communicator>(Ask<MPI_Comm>(MPI_Comm_split_type, Own(ranks),
                                              MPI_COMM_TYPE_SHARED, 0,
                                              MPI_INFO_NULL));
  }
  void Free(Communicator ranks) const override {
    MPI_Comm own = Own(ranks);
    MPI_Comm_free(&own);
  }
  void Broadcast(void* bytes, int size, int root,
                 Communicator ranks) const override {
    MPI_Bcast(bytes, size, MPI_BYTE, root, Own(ranks));
  }
  void GatherAll(const void* own, int size, void* all,
                 Communicator ranks) const override {
    MPI_Allgather(own, size, MPI_BYTE, all, size, MPI_BYTE, Own(ranks));
  }
  int Least(int own, Communicator ranks) const override {
    int least = 0;
    MPI_Allreduce(&own, &least, 1, MPI_INT, MPI_MIN, Own(ranks));
    return least;
  }

  Request StartSend(const void* bytes, int size, int rank, int tag,
                    Communicator ranks) const override {
    return Start(MPI_Isend, bytes, size, MPI_BYTE, rank, tag, Own(ranks));
  }
  Request StartReceive(void* bytes, int size, int rank, int tag,
                       Communicator ranks) const override {
    return Start(MPI_Irecv, bytes, size, MPI_BYTE, rank, tag, Own(ranks));
  }
  Request StartBarrier(Communicator ranks) const override {
    return Start(MPI_Ibarrier, Own(ranks));
  }
  Request StartSum(int64_t* values, int count,
                   Communicator ranks) const override {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): MPI's own constant.
    return Start(MPI_Iallreduce, MPI_IN_PLACE, values, count, MPI_INT64_T,
                 MPI_SUM, Own(ranks));
  }
  bool IsDone(Request request) const override {
    MPI_Status status;
    return Test(request, status);
  }

  Request NewListener(void* bytes, int size,
                      Communicator ranks) const override {
    return Start(MPI_Recv_init, bytes, size, MPI_BYTE, MPI_ANY_SOURCE,
                 MPI_ANY_TAG, Own(ranks));
  }
  void Post(Request listener) const override {
    MPI_Request own = Own(listener);
    MPI_Start(&own);
  }
  bool HasHeard(Request listener, Envelope& envelope) const override {
    MPI_Status status;
    if (!Test(listener, status)) return false;
    envelope = {status.MPI_SOURCE, status.MPI_TAG,
                Ask<int>(MPI_Get_count, &status, MPI_BYTE)};
    return true;
  }
  void FreeListener(Request listener, bool is_posted) const override {
    MPI_Request own = Own(listener);
    if (is_posted) {
      MPI_Cancel(&own);
      Ask<MPI_Status>(MPI_Wait, &own);
    }
    MPI_Request_free(&own);
  }

 private:
  static bool Test(Request request, MPI_Status& status) {
    MPI_Request own = Own(request);
    int is_done = 0;
    MPI_Test(&own, &is_done, &status);
    return is_done != 0;
  }
};

}  // namespace
}  // namespace troupe

const troupe::MpiModule* TroupeMpiModule(int version) {
  static constexpr troupe::Module kModule;
  return version == troupe::MpiModule::kVersion ? &kModule : nullptr;
}
