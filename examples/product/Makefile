space := $() $()
include $(subst $(space),\ ,$(shell aitbuild paths make))
$(eval $(call aitbuild_model,net,build.yaml))

build/product: main.cpp $(net_HEADER) $(net_LIBRARY)
	$(CXX) -std=c++17 $(net_CPPFLAGS) main.cpp $(net_LDLIBS) -o $@
