// Reading data in tests as a job's client and workers do.
#ifndef TROUPE_TESTS_RUNTIME_DATA_TEST_DATA_H_
#define TROUPE_TESTS_RUNTIME_DATA_TEST_DATA_H_

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/core/status.h"
#include "runtime/data/batch/batch_reader.h"
#include "runtime/data/batch/reading_plan.h"
#include "runtime/data/source/input_data.h"
#include "runtime/device/kernel_registry.h"
#include "runtime/io/crc32c.h"
#include "runtime/kernels/training/source_tools.h"

namespace troupe {

inline std::string Deflated(const std::string& bytes, bool as_gzip = true) {
  namespace io = google::protobuf::io;
  std::string packed;
  io::StringOutputStream sink(&packed);
  io::GzipOutputStream::Options options;
  options.format =
      as_gzip ? io::GzipOutputStream::GZIP : io::GzipOutputStream::ZLIB;
  options.compression_level = 1;
  io::GzipOutputStream packer(&sink, options);
  io::CodedOutputStream(&packer).WriteString(bytes);
  packer.Close();
  return packed;
}

inline std::string WithChecksum(absl::string_view bytes) {
  return absl::StrCat(bytes, BytesOfValue(Crc32c().Add(bytes).Masked()));
}

inline std::string AsTfRecord(absl::string_view bytes) {
  return WithChecksum(BytesOfValue(uint64_t{bytes.size()})) +
         WithChecksum(bytes);
}

// Readers must go before it does.
class DataBench {
 public:
  explicit DataBench(int threads = 2)
      : device_(kernels_, {.threads = threads}) {}

  absl::StatusOr<InputData> Describe(const InputRequest& request) {
    DataCatalog catalog;
    return DescribeInput(request, tools(), catalog);
  }

  // How a worker would read one input in order, in batches of that size.
  static pb::Source InOrder(const InputData& data, int64_t batch_size) {
    pb::RowOrder order;
    order.set_batch_size(batch_size);
    order.set_steps_an_epoch(std::max<int64_t>(data.rows / batch_size, 1));
    return ReadingPlan::For({data}, order).sources[0];
  }

  absl::StatusOr<std::unique_ptr<BatchReader>> Open(const pb::Source& source) {
    return BatchReader::Open(source.SerializeAsString(), tools(), {});
  }

  absl::StatusOr<Tensor> ReadAll(const InputRequest& request) {
    TROUPE_ASSIGN_OR_RETURN(const InputData data, Describe(request));
    if (data.rows == 0) return Tensor::Allocate(request.dtype, {0});
    TROUPE_ASSIGN_OR_RETURN(const auto reader, Open(InOrder(data, data.rows)));
    return reader->Read(0, 0, data.rows, 0, {});
  }

  SourceTools tools() { return MakeSourceTools(device_, files_); }

 private:
  KernelRegistry kernels_;
  CpuDevice device_;
  FileAccess files_;
};

}  // namespace troupe

#endif  // TROUPE_TESTS_RUNTIME_DATA_TEST_DATA_H_
