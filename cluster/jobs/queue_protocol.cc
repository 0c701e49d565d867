#include "cluster/jobs/queue_protocol.h"

#include <mutex>
#include <utility>

#include "absl/strings/cord.h"
#include "actors/host.h"
#include "cluster/jobs/job_queue.h"
#include "cluster/launch/connection.h"
#include "runtime/io/model/model.h"

namespace troupe {
namespace {

constexpr Endpoint kQueueIndex = 2;
constexpr size_t kUploadPartBytes = size_t{4} << 20;

void EncodeError(const absl::Status& status, pb::JobReply::Error& error) {
  error.set_code(status.raw_code());
  error.set_message(std::string(status.message()));
  status.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    (*error.mutable_payload())[std::string(name)] = std::string(value);
  });
}

absl::Status DecodeError(const pb::JobReply::Error& error) {
  absl::Status status(static_cast<absl::StatusCode>(error.code()),
                      error.message());
  for (const auto& [name, value] : error.payload())
    status.SetPayload(name, absl::Cord(value));
  return status;
}

class QueueActor final : public Actor {
 public:
  QueueActor(Host& host, std::shared_ptr<JobQueue> queue)
      : Actor(host), queue_(std::move(queue)) {}

 private:
  void OnRequest(Caller caller, pb::Request envelope) override {
    Offload(
        [this, caller, envelope = std::move(envelope)] {
          pb::JobReply reply;
          if (const absl::Status status =
                  Handle(HostOf(caller.endpoint), envelope.jobs(), reply);
              !status.ok())
            EncodeError(status, *reply.mutable_error());
          return reply.SerializeAsString();
        },
        [this, caller](std::string bytes) {
          pb::Reply reply;
          reply.set_jobs(std::move(bytes));
          Respond(caller, reply);
        });
  }

  void OnHostLost(HostId lost, const absl::Status& /*reason*/) override {
    host().background().Post(
        [queue = queue_, lost] { queue->folder().AbandonUploadsOf(lost); });
  }

  absl::Status Handle(HostId sender, const std::string& bytes,
                      pb::JobReply& reply) const {
    pb::JobRequest request;
    if (!request.ParseFromString(bytes))
      return DataLoss("a request about jobs is damaged");
    switch (request.kind_case()) {
      case pb::JobRequest::kUpload: {
        const absl::StatusOr<uint64_t> upload =
            queue_->folder().Receive(sender, request.upload());
        reply.set_upload(upload.value_or(0));
        return upload.status();
      }
      case pb::JobRequest::kSubmit:
        return Add(queue_->Submit(sender, request.submit()), reply);
      case pb::JobRequest::kGet:
        return Add(queue_->Get(request.get()), reply);
      case pb::JobRequest::kCancel:
        return queue_->Cancel(request.cancel());
      case pb::JobRequest::kList: {
        TROUPE_ASSIGN_OR_RETURN(const std::vector<pb::JobRecord> records,
                                queue_->List());
        for (const pb::JobRecord& record : records)
          TROUPE_RETURN_IF_ERROR(Add(record, reply));
        return absl::OkStatus();
      }
      case pb::JobRequest::kReadLog: {
        const pb::JobRequest::ReadLog& read = request.read_log();
        TROUPE_RETURN_IF_ERROR(queue_->Get(read.id()).status());
        TROUPE_ASSIGN_OR_RETURN(
            *reply.mutable_log(),
            queue_->folder().LogOf(read.id()).Read(read.offset()));
        return absl::OkStatus();
      }
      default:
        return Unimplemented("the job queue does not take such a request");
    }
  }

  static absl::Status Add(absl::StatusOr<pb::JobRecord> record,
                          pb::JobReply& reply) {
    TROUPE_RETURN_IF_ERROR(record.status());
    record->clear_job();
    *reply.add_record() = *std::move(record);
    return absl::OkStatus();
  }

  const std::shared_ptr<JobQueue> queue_;
};

class QueueClient final : public JobService {
 public:
  explicit QueueClient(ClusterOptions options) : options_(std::move(options)) {}

  absl::StatusOr<std::shared_ptr<Client>> Connect() {
    const std::lock_guard lock(mutex_);
    if (client_ == nullptr ||
        !client_->host().router().HasRoute(HostOf(client_->master()))) {
      TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Connection> connection,
                              Connection::Open(options_));
      TROUPE_ASSIGN_OR_RETURN(client_, connection->client());
    }
    return client_;
  }

  absl::StatusOr<pb::JobRecord> Submit(const pb::Job& job,
                                       const SubmitOptions& options) override {
    if (!options.sbatch.empty()) return OnlyForSlurm("options of sbatch are");
    // The master checks the rest, since only it need see the data.
    TROUPE_RETURN_IF_ERROR(ReadJobModel(job).status());
    uint64_t upload = 0;
    pb::JobRequest request;
    pb::JobRequest::Submit& submit = *request.mutable_submit();
    TROUPE_ASSIGN_OR_RETURN(*submit.mutable_job(),
                            CopyModel(job, [&](const std::string& path,
                                               absl::string_view contents) {
                              return Upload(path, contents, upload);
                            }));
    submit.set_upload(upload);
    submit.set_max_restarts(options.max_restarts);
    return AskForRecord(request);
  }

  absl::StatusOr<std::string> BatchScript(
      const pb::Job& /*job*/, const SubmitOptions& /*options*/) override {
    return OnlyForSlurm("a dry run is");
  }

  absl::StatusOr<std::vector<pb::JobRecord>> List() override {
    pb::JobRequest request;
    request.mutable_list();
    TROUPE_ASSIGN_OR_RETURN(const pb::JobReply reply, Ask(request));
    return std::vector(reply.record().begin(), reply.record().end());
  }

  absl::StatusOr<pb::JobRecord> Get(JobId id) override {
    pb::JobRequest request;
    request.set_get(id);
    return AskForRecord(request);
  }

  absl::StatusOr<std::string> ReadLog(JobId id, int64_t offset) override {
    pb::JobRequest request;
    request.mutable_read_log()->set_id(id);
    request.mutable_read_log()->set_offset(offset);
    TROUPE_ASSIGN_OR_RETURN(const pb::JobReply reply, Ask(request));
    return reply.log();
  }

  absl::Status Cancel(JobId id) override {
    pb::JobRequest request;
    request.set_cancel(id);
    return Ask(request).status();
  }

  Clock::duration poll_interval(Clock::duration /*waited*/) const override {
    return std::chrono::milliseconds(100);
  }

 private:
  static absl::Status OnlyForSlurm(const char* subject) {
    return InvalidArgument(subject, " only for --cluster slurm://PARTITION");
  }

  absl::StatusOr<pb::JobReply> Ask(const pb::JobRequest& request) {
    TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Client> client, Connect());
    pb::Request envelope;
    envelope.set_jobs(request.SerializeAsString());
    const absl::StatusOr<pb::Reply> answer =
        client->Call(HostOf(client->master()) + kQueueIndex, envelope);
    if (!answer.ok())
      return Annotate(answer.status(), "the cluster's master is lost");
    pb::JobReply reply;
    if (!reply.ParseFromString(answer->jobs()))
      return DataLoss("the job queue's reply is damaged");
    TROUPE_RETURN_IF_ERROR(DecodeError(reply.error()));
    return reply;
  }

  absl::StatusOr<pb::JobRecord> AskForRecord(const pb::JobRequest& request) {
    TROUPE_ASSIGN_OR_RETURN(const pb::JobReply reply, Ask(request));
    if (reply.record().empty())
      return DataLoss("the job queue's reply names no job");
    return reply.record(0);
  }

  absl::Status Upload(const std::string& path, absl::string_view contents,
                      uint64_t& upload) {
    do {
      const absl::string_view bytes = contents.substr(0, kUploadPartBytes);
      contents.remove_prefix(bytes.size());
      pb::JobRequest request;
      pb::JobRequest::Upload& part = *request.mutable_upload();
      part.set_upload(upload);
      part.set_path(path);
      part.set_contents(bytes.data(), bytes.size());
      part.set_ends_file(contents.empty());
      TROUPE_ASSIGN_OR_RETURN(const pb::JobReply reply, Ask(request));
      upload = reply.upload();
    } while (!contents.empty());
    return absl::OkStatus();
  }

  const ClusterOptions options_;
  std::mutex mutex_;  // Guards `client_`.
  std::shared_ptr<Client> client_;
};

}  // namespace

absl::Status ServeJobQueue(Host& host, std::shared_ptr<JobQueue> queue) {
  const Endpoint endpoint = host.Spawn<QueueActor>(std::move(queue)).endpoint();
  return endpoint == HostOf(endpoint) + kQueueIndex
             ? absl::OkStatus()
             : Internal("the job queue is not where clients will look for it");
}

absl::StatusOr<std::unique_ptr<JobService>> ConnectToJobQueue(
    const ClusterOptions& options) {
  auto client = std::make_unique<QueueClient>(options);
  TROUPE_RETURN_IF_ERROR(client->Connect().status());
  return client;
}

}  // namespace troupe
