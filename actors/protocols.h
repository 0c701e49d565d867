// What each actor takes, and what it answers. Each list becomes the signature
// of a typed CAF actor, and a pure virtual handler for each line in the actor's
// state class.
//
// To add a request, declare its messages in proto/, add a line here, define the
// handler that the compiler then asks for, and raise kProtocolVersion.
#ifndef TROUPE_ACTORS_PROTOCOLS_H_
#define TROUPE_ACTORS_PROTOCOLS_H_

#include "actors/protocol.h"
#include "proto/control.pb.h"
#include "proto/state.pb.h"

namespace troupe {
namespace pb {
// Of proto/job_control.proto, which few files need.
class CancelJobRequest;
class GetJobRequest;
class JobRecord;
class ListJobsReply;
class ListJobsRequest;
class ReadJobLogReply;
class ReadJobLogRequest;
class StopJobsRequest;
class SubmitJobRequest;
class UploadReply;
class UploadRequest;
// Of proto/plan_summary.proto.
class PlanSummary;
class SummarizePlanRequest;
}  // namespace pb

// clang-format off
struct MasterProtocol : Protocol<
    // The cluster.
    Takes<pb::JoinRequest, pb::JoinReply>,
    Takes<pb::MembersRequest, pb::ClusterStatus>,
    Takes<pb::StatusRequest, pb::ClusterStatus>,
    Takes<pb::ResetRequest>,
    Takes<pb::ShutDownRequest>,
    // Sessions.
    Takes<pb::CreateSessionRequest, pb::CreateSessionReply>,
    Takes<pb::ExtendRequest>,
    Takes<pb::AddGradientsRequest, pb::AddGradientsReply>,
    Takes<pb::CloseSessionRequest>,
    Takes<pb::ListStateRequest, pb::StateList>,
    Takes<pb::LocateStateRequest, pb::StateLocations>,
    // Callables.
    Takes<pb::MakeCallableRequest, pb::PlanHold>,
    Takes<pb::AbandonCompileRequest>,
    Takes<pb::ReleaseRequest>,
    Takes<pb::ExportCallableRequest, pb::ExportCallableReply>,
    Takes<pb::SummarizePlanRequest, pb::PlanSummary>,
    Takes<pb::PublishRequest>,
    Takes<pb::AttachRequest, pb::PlanHold>,
    Takes<pb::UnpublishRequest>> {
  static constexpr absl::string_view kName = "master";
};

struct WorkerProtocol : Protocol<
    Takes<pb::RegisterPlanRequest>,
    Takes<pb::FreePlanRequest>,
    Takes<pb::CloseSessionRequest>,
    Takes<pb::ResetRequest>,
    Takes<pb::StatusRequest, pb::WorkerStatus>,
    Takes<pb::ShutDownRequest>,
    // State.
    Takes<pb::OpenSessionRequest>,
    Takes<pb::CaptureStateRequest, pb::CaptureStateReply>,
    Takes<pb::ReadStateRequest, WithTensors<pb::Done>>,
    Takes<WithTensors<pb::WriteStateRequest>>,
    Takes<pb::EndTransferRequest>> {
  static constexpr absl::string_view kName = "worker";
};

struct QueueProtocol : Protocol<
    Takes<pb::UploadRequest, pb::UploadReply>,
    Takes<pb::SubmitJobRequest, pb::JobRecord>,
    Takes<pb::ListJobsRequest, pb::ListJobsReply>,
    Takes<pb::GetJobRequest, pb::JobRecord>,
    Takes<pb::ReadJobLogRequest, pb::ReadJobLogReply>,
    Takes<pb::CancelJobRequest>,
    Takes<pb::StopJobsRequest>> {
  static constexpr absl::string_view kName = "queue";
};
// clang-format on

// A client only asks. Its mailbox takes what every actor's does: replies, the
// loss of a host, and the work that its own process posts.
struct ClientProtocol : Protocol<> {
  static constexpr absl::string_view kName = "client";
};

inline Address<WorkerProtocol> AddressOf(const pb::WorkerRef& worker) {
  return {worker.endpoint()};
}

// The master is its host's first actor, so the host's id is enough to find it.
constexpr Address<MasterProtocol> MasterOn(HostId host) { return {host}; }

// A standing cluster's job queue is the third, after the master's own client.
constexpr Address<QueueProtocol> QueueBeside(Address<MasterProtocol> master) {
  return {master.endpoint + 2};
}

}  // namespace troupe

#endif  // TROUPE_ACTORS_PROTOCOLS_H_
