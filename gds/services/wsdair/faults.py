"""Our errors as the standard's faults. Those are empty, so the message is the SOAP faultstring."""

from gds import errors
from gds.errors import BadMessage, GdsError
from gds.markup import Element
from gds.services.wsdair.names import DAI, DAIR, root


class InvalidLanguage(BadMessage):
    """An expression that is not SQL."""


class InvalidFormat(BadMessage):
    """A dataset format that is not offered."""


class InvalidParameter(BadMessage):
    """An SQLParameter that does not fit its type or its statement."""


class InvalidPortType(BadMessage):
    """A port type that the factory does not make."""


class InvalidConfiguration(BadMessage):
    """A setting that the new resource cannot have."""


class InvalidPosition(BadMessage):
    """A Position that is no number, or is past the end."""


class InvalidCount(BadMessage):
    """A Count that is no number."""


# An error takes the entry of its nearest class. The standard has no fault for a malformed message.
_FAULTS: dict[type, str | None] = {
    InvalidLanguage: DAI("InvalidLanguageFault"),
    InvalidFormat: DAI("InvalidDatasetFormatFault"),
    InvalidParameter: DAIR("InvalidSQLExpressionParameterFault"),
    InvalidPortType: DAI("InvalidPortTypeQNameFault"),
    InvalidConfiguration: DAI("InvalidConfigurationDocumentFault"),
    InvalidPosition: DAIR("InvalidPositionFault"),
    InvalidCount: DAIR("InvalidCountFault"),
    BadMessage: None,
    errors.ValueDoesNotFit: DAI("InvalidDatasetFormatFault"),
    errors.NoSuchService: DAI("InvalidResourceNameFault"),
    errors.ServiceHasTerminated: DAI("InvalidResourceNameFault"),
    errors.NotAuthenticated: DAI("NotAuthorizedFault"),
    errors.NotPermitted: DAI("NotAuthorizedFault"),
    errors.TimeLimitExceeded: DAI("DataResourceUnavailableFault"),
    errors.LimitExceeded: DAI("ServiceBusyFault"),
    errors.CallerError: DAI("InvalidExpressionFault"),
    GdsError: DAI("DataResourceUnavailableFault"),
}


def to_xml(error: GdsError) -> Element | None:
    tag = next(_FAULTS[kind] for kind in type(error).__mro__ if kind in _FAULTS)
    return root(tag) if tag else None
