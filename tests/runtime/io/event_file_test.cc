#include "runtime/io/event_file.h"

#include "proto/event.pb.h"
#include "runtime/io/crc32c.h"
#include "tests/runtime/io/test_files.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

using EventFileTest = FileTest;

TEST_F(EventFileTest, WritesFramedEventsToANewFile) {
  ASSERT_OK_AND_ASSIGN(const auto writer, EventWriter::Create(Path("events")));
  ASSERT_OK(writer->WriteScalars(7, {{"loss", 0.5F}, {"accuracy", 1}}));
  EXPECT_GT((*EventWriter::Create(Path("events")))->path(), writer->path());
  std::istringstream file(Contents(writer->path()));
  const auto read_checked = [&](size_t size) {
    std::string bytes(size, '\0');
    uint32_t checksum = 0;
    file.read(bytes.data(), size).read(reinterpret_cast<char*>(&checksum), 4);
    EXPECT_EQ(checksum, Crc32c().Add(bytes).Masked());
    return bytes;
  };
  pb::Event events[2];
  for (pb::Event& event : events)
    ASSERT_TRUE(event.ParseFromString(read_checked(read_checked(8)[0])));
  EXPECT_EQ(events[0].file_version(), "brain.Event:2");
  EXPECT_EQ(events[1].step(), 7);
  EXPECT_EQ(events[1].summary().value(0).simple_value(), 0.5F);
  EXPECT_EQ(events[1].summary().value(1).tag(), "accuracy");
}

}  // namespace
}  // namespace troupe
