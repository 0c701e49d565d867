#include "runtime/messaging/wire_format.h"

#include "runtime/core/variant.h"
#include "tests/support/inbox.h"
#include "tests/support/status_matchers.h"

namespace troupe {
namespace {

// What arrives when lists are sent that are nested so deep.
Message SendNestedLists(int depth) {
  Tensor tensor = Tensor::Scalar(1.0F);
  for (int level = 0; level < depth; ++level)
    tensor =
        Tensor::Scalar(std::make_shared<Variant>(Variant{.items = {tensor}}));
  Router router;
  const auto mailbox = std::make_shared<Inbox>();
  const Endpoint endpoint = router.NewEndpoint();
  router.Attach(endpoint, mailbox);
  std::string head;
  EncodeMessage({.destination = endpoint, .parcels = {{.tensor = tensor}}},
                1000, head);
  IncomingMessage::Decode(head, router).value().Deliver();
  return mailbox->last;
}

TEST(WireFormat, CarriesListsNestedUpToItsLimit) {
  EXPECT_OK(SendNestedLists(64).status);
  EXPECT_EQ(SendNestedLists(64).parcels.size(), 1U);
  EXPECT_TRUE(FailsWith(SendNestedLists(65).status,
                        absl::StatusCode::kInvalidArgument, "64 deep"));
}

}  // namespace
}  // namespace troupe
