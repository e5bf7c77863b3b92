# Generates gSOAP's stubs from a site's WSDL, then builds and runs the client.
SITE ?= http://127.0.0.1:8080
WSDL = $(patsubst %,$(SITE:/=)/ogsa/schemas/%.wsdl,GDS GDSFactory DAIServiceGroupRegistry)

run: build/client
	@build/client $(SITE)

# -Ow4 leaves out the types that no operation uses. The generators talk much, so their log is shown only on failure.
build/client: client.cpp typemap.dat
	@mkdir -p build
	@(wsdl2h -d -Ow4 -t typemap.dat -o build/gds.h $(WSDL) && \
	  soapcpp2 -1 -j -C -L -x -I /usr/share/gsoap/import -d build build/gds.h) >build/log 2>&1 || ! cat build/log >&2
	@$(CXX) -O0 -I build -include soapC.cpp -include soapGDSBindingProxy.cpp client.cpp -o $@ \
	  $$(pkg-config --cflags --libs gsoapssl++)
