troupe_library(troupe_partition SOURCES *.cc */*.cc */*/*.cc GROUPS distribute USES troupe_gradients OPTIONS -O1)
