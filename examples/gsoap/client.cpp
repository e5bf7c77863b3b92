// The main job with the stubs that gSOAP generates from the WSDL.
//
// make -C examples/gsoap [SITE=URL]

#include <filesystem>
#include <fstream>
#include <iostream>

#include "GDSBinding.nsmap"
#include "soapGDSBindingProxy.h"

const char *TYPES = "http://ogsadai.org.uk/namespaces/2003/07/gds/types";
const char *SEARCH = R"(
<queryRegistry xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds'><table>chromFrag</table></queryRegistry>)";
// The rows come in base64, because several SOAP libraries trim text or drop parts of it.
const char *QUERY = R"(
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='short'>
    <sqlParameter position='1'>2000</sqlParameter>
    <expression>select id, motif, round(len * 0.00034, 2) as µm from chromFrag where len &lt; ? order by id</expression>
    <csvStream name='rows' encoding='base64'/>
  </sqlQueryStatement>
</gridDataServicePerform>)";
const char *LARGE = R"(
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='large'>
    <expression>select * from chromFrag a join chromFrag b using (chromosome) where chromosome = 1</expression>
    <csvStream name='rows'/>
  </sqlQueryStatement>
  <outputStream name='pairs'><fromLocal from='rows'/></outputStream>
</gridDataServicePerform>)";
const char *WRONG = R"(
<gridDataServicePerform xmlns='http://ogsadai.org.uk/namespaces/2003/07/gds/types'>
  <sqlQueryStatement name='wrong'>
    <expression>select * from toads</expression>
    <csvStream name='rows'/>
  </sqlQueryStatement>
</gridDataServicePerform>)";

// wsdl2h makes one proxy of the three services. Each call names the address that it goes to.
GDSBindingProxy proxy(SOAP_C_UTFSTRING);

// gSOAP forgets the token after each call.
GDSBindingProxy &at(const std::string &handle) {
  const char *token = getenv("GDS_TOKEN");
  proxy.soap->bearer = token && *token ? token : nullptr;
  proxy.soap_endpoint = soap_strdup(proxy.soap, handle.c_str());
  return proxy;
}

void check(int status) {
  char message[2000];
  if (status != SOAP_OK) throw std::runtime_error(proxy.soap_sprint_fault(message, sizeof message));
}

// XML that is sent as it is written.
xsd__anyType any(const char *xml) {
  xsd__anyType node(proxy.soap);
  node.code = xml;
  return node;
}

int perform(const std::string &session, const char *document, _gds__performResponse &reply) {
  _gds__perform request;
  request.__any = any(document);
  return at(session).perform(&request, reply);
}

// Blocks may end inside a character, and only `end` says that there are no more.
void download(const std::string &session, const std::string &stream, const std::string &path) {
  std::ofstream file(stream + ".part", std::ios::binary);
  _gds__getBlock request;
  gds__BlocksType reply;
  request.streamId = stream;
  for (request.blockNumber = 1; !reply.end; request.blockNumber++) {
    check(at(session).getBlock(&request, reply));
    for (auto &block : reply.block) {
      file.write(reinterpret_cast<char *>(block.__item.__ptr), block.__item.__size);
      soap_dealloc(proxy.soap, block.__item.__ptr);
    }
  }
  if (file.flush().tellp() != reply.end->bytes) throw std::runtime_error("The result is not whole.");
  std::filesystem::rename(stream + ".part", path);
  std::cout << "Saved " << path << ": " << reply.end->bytes << " bytes in " << reply.end->blocks << " blocks\n";
}

std::string find_factory(const std::string &site) {
  ogsi__ExtensibilityType expression;
  expression.__any = any(SEARCH);
  _ogsi__findServiceData request;
  _ogsi__findServiceDataResponse reply;
  request.queryExpression = &expression;
  check(at(site + "/ogsa/services/ogsadai/DAIServiceGroupRegistry").findServiceData(&request, reply));
  auto entry = reply.result->__any.elt_get("ogsi:entry");
  if (!entry) throw std::runtime_error("No resource that you may read has the table chromFrag. Is GDS_TOKEN set?");
  return entry->elt_get("ogsi:memberServiceLocator")->elt_get("ogsi:handle")->get_text();
}

std::string create(const std::string &factory) {
  _ogsi__createService request;
  _ogsi__createServiceResponse reply;
  check(at(factory).createService(&request, reply));
  return reply.locator->handle.at(0);
}

void destroy(const std::string &session) {
  _ogsi__destroy request;
  _ogsi__destroyResponse reply;
  check(at(session).destroy(&request, reply));
}

void work(const std::string &session) {
  _gds__performResponse reply;
  check(perform(session, QUERY, reply));
  int size = 0;
  auto rows = soap_base642s(proxy.soap, reply.__any.elt_get(TYPES, "result")->get_text(), nullptr, 0, &size);
  std::cout.write(rows, size);

  check(perform(session, LARGE, reply));
  download(session, "pairs", "pairs.csv");

  int status = perform(session, WRONG, reply);
  auto detail = status && proxy.soap_fault() ? proxy.soap_fault()->detail : nullptr;
  if (!detail || !detail->ogsi__fault) return check(status);
  ogsi__FaultType *fault = detail->ogsi__fault;
  auto message = fault->extension->__any.elt_get(TYPES, "message")->get_text();
  std::cout << "Fault " << fault->faultcode->__item << ": " << message << "\n";
}

int main(int count, char **arguments) try {
  check(soap_ssl_client_context(proxy.soap, SOAP_SSL_DEFAULT, nullptr, nullptr, nullptr, nullptr, nullptr));
  std::string site = count > 1 ? arguments[1] : "http://127.0.0.1:8080";
  std::string factory = find_factory(site.erase(site.find_last_not_of('/') + 1));
  std::cout << "Factory: " << factory << "\n";

  std::string session = create(factory);
  try {
    work(session);
  } catch (...) {
    destroy(session);
    throw;
  }
  destroy(session);
  std::cout << "Destroyed the session\n";
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
