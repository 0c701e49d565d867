#include "cluster/jobs/queue_client.h"

#include <utility>

#include "actors/client/client.h"
#include "cluster/launch/connection.h"
#include "runtime/core/mutex.h"
#include "runtime/io/model/model.h"

namespace troupe {
namespace {

constexpr int64_t kUploadPartBytes = size_t{4} << 20;

class QueueClient final : public JobService {
 public:
  explicit QueueClient(ClusterOptions options) : options_(std::move(options)) {}

  absl::StatusOr<std::shared_ptr<Client>> Connect() {
    const LockGuard lock(mutex_);
    if (client_ == nullptr || !client_->HasMaster()) {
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
    pb::SubmitJobRequest submit;
    TROUPE_ASSIGN_OR_RETURN(
        *submit.mutable_job(),
        CopyModel(job, [&](const std::string& path, const FileRange& contents) {
          return Upload(path, contents, upload);
        }));
    submit.set_upload(upload);
    submit.set_max_restarts(options.max_restarts);
    return Ask(submit);
  }

  absl::StatusOr<std::string> BatchScript(
      const pb::Job& /*job*/, const SubmitOptions& /*options*/) override {
    return OnlyForSlurm("a dry run is");
  }

  absl::StatusOr<std::vector<pb::JobRecord>> List() override {
    TROUPE_ASSIGN_OR_RETURN(const pb::ListJobsReply reply,
                            Ask(pb::ListJobsRequest()));
    return std::vector(reply.record().begin(), reply.record().end());
  }

  absl::StatusOr<pb::JobRecord> Get(JobId id) override {
    pb::GetJobRequest request;
    request.set_id(id);
    return Ask(request);
  }

  absl::StatusOr<std::string> ReadLog(JobId id, int64_t offset) override {
    pb::ReadJobLogRequest request;
    request.set_id(id);
    request.set_offset(offset);
    TROUPE_ASSIGN_OR_RETURN(const pb::ReadJobLogReply reply, Ask(request));
    return reply.text();
  }

  absl::Status Cancel(JobId id) override {
    pb::CancelJobRequest request;
    request.set_id(id);
    return Ask(request).status();
  }

  Clock::duration poll_interval(Clock::duration /*waited*/) const override {
    return std::chrono::milliseconds(100);
  }

 private:
  static absl::Status OnlyForSlurm(const char* subject) {
    return InvalidArgument(subject, " only for --cluster slurm://PARTITION");
  }

  template <typename Request>
  absl::StatusOr<ReplyTo<QueueProtocol, Request>> Ask(const Request& request) {
    TROUPE_ASSIGN_OR_RETURN(const std::shared_ptr<Client> client, Connect());
    return client->CallQueue(request);
  }

  absl::Status Upload(const std::string& path, const FileRange& contents,
                      uint64_t& upload) {
    int64_t sent = 0;
    do {
      pb::UploadRequest part;
      part.set_upload(upload);
      part.set_path(path);
      TROUPE_ASSIGN_OR_RETURN(
          *part.mutable_contents(),
          contents.Part(sent, sent + kUploadPartBytes).Text());
      sent += std::ssize(part.contents());
      part.set_ends_file(sent == contents.size());
      TROUPE_ASSIGN_OR_RETURN(const pb::UploadReply reply, Ask(part));
      upload = reply.upload();
    } while (sent < contents.size());
    return absl::OkStatus();
  }

  const ClusterOptions options_;
  Mutex mutex_;
  std::shared_ptr<Client> client_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<JobService>> ConnectToJobQueue(
    const ClusterOptions& options) {
  auto client = std::make_unique<QueueClient>(options);
  TROUPE_RETURN_IF_ERROR(client->Connect().status());
  return client;
}

}  // namespace troupe
