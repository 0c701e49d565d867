#include "runtime/io/protos/inflate.h"

#include <zlib.h>

#include <climits>

#include "absl/cleanup/cleanup.h"
#include "runtime/core/status.h"

namespace troupe {

absl::StatusOr<std::string> Inflate(absl::string_view bytes, Deflated format,
                                    int64_t limit) {
  if (bytes.empty()) return std::string();
  if (bytes.size() > UINT_MAX)
    return ResourceExhausted("a compressed string is limited to 4 GiB");
  const bool is_gzip = format == Deflated::kGzip;
  z_stream stream = {
      .next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data())),
      .avail_in = static_cast<uInt>(bytes.size())};
  if (inflateInit2(&stream, MAX_WBITS + (is_gzip ? 16 : 0)) != Z_OK)
    return ResourceExhausted("out of memory for decompressing");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string result;
  while (true) {
    char block[1 << 14];
    stream.next_out = reinterpret_cast<Bytef*>(block);
    stream.avail_out = sizeof(block);
    const int outcome = inflate(&stream, Z_NO_FLUSH);
    if (outcome != Z_OK && outcome != Z_STREAM_END) {
      return DataLoss("the ", is_gzip ? "gzip" : "zlib", " data is damaged: ",
                      stream.msg != nullptr ? stream.msg : "it ends too soon");
    }
    result.append(block, sizeof(block) - stream.avail_out);
    if (std::ssize(result) > limit) {
      return ResourceExhausted("the decompressed string is longer than the ",
                               limit, " bytes that there is room for");
    }
    if (outcome != Z_STREAM_END) continue;
    if (!is_gzip || stream.avail_in == 0) return result;
    inflateReset(&stream);
  }
}

}  // namespace troupe
