# Generates Axis 1.4's stubs from a site's WSDL, then builds and runs the client.
SITE ?= http://127.0.0.1:8080
JARS = axis axis-jaxrpc axis-saaj wsdl4j commons-logging commons-discovery javax.activation javax.mail
export CLASSPATH = build:$(shell printf '/usr/share/java/%s.jar:' $(JARS))
QUICK = -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
JAVA = java $(QUICK)

run: build/Client.class
	@$(JAVA) Client $(SITE)

# The compiler finds the generated code old-fashioned, so its log is shown only on failure.
build/Client.class: Client.java
	@for service in DAIServiceGroupRegistry GDSFactory GDS; do \
	  $(JAVA) org.apache.axis.wsdl.WSDL2Java --noWrapped --wrapArrays --package stubs --output build \
	    $(SITE:/=)/ogsa/schemas/$$service.wsdl || exit; \
	done
	@javac $(QUICK:%=-J%) -encoding UTF-8 -d build Client.java >build/log 2>&1 || ! cat build/log >&2
