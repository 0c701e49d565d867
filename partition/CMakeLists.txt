troupe_library(troupe_partition SOURCES *.cc */*.cc */*/*.cc USES troupe_gradients OPTIONS -O1)
