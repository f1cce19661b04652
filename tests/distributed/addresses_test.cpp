#include "distributed/addresses.h"

#include "tests/support.h"

namespace trainer {
namespace {

TEST(Addresses, AnOwnAddressNamesItsInterface) {
  EXPECT_EQ(interface_with(own_address_toward("127.0.0.1")), "lo");
  EXPECT_FALSE(interface_with("192.0.2.1"));  // reserved for documentation
}

}  // namespace
}  // namespace trainer
